/* Finds the cache, the config and chartfs's programs. Paths are absolute. */
#pragma once

/* These two take the value of their flag, or NULL for the default. */
char *locations_cache(const char *flag);

/* Returns NULL if there is no file, or if an empty name asks for none. */
char *locations_config(const char *flag);

/* The program of that name that lies beside the running one, or NULL. */
char *locations_program(const char *name);

/* The directories of PATH in which to look for a program. */
char **locations_search_path(void);

/* chartfs: beside the running program, or else on PATH; or NULL. */
char *locations_chartfs(void);
