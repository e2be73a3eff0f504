/* The unprivileged process behind an engine. */
#pragma once

int worker_main(int argc, char **argv);
