/* The worker process's entry point: it serves an engine's messages. */
#pragma once

int worker_main(int argc, char **argv);

/* The main function of a probe; see fetch/worker/http/probe.h. */
int probe_main(int argc, char **argv);
