/* The worker process's entry point: it serves an engine's messages. */
#pragma once

int worker_main(int argc, char **argv);
