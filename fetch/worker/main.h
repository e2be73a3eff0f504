/* The unprivileged process behind an engine. */
#pragma once

/* The engine runs this program again under this name. */
#define WORKER_NAME "chartfs-worker"

int worker_main(int argc, char **argv);
