/* The modules that Go's linker records in an executable. */
#pragma once

#include <glib.h>

struct go_module {
	char *path;
	char *version; /* "(devel)" for a module built from a directory */
};

struct go_buildinfo {
	char *package;		 /* the main package's path; may be "" */
	char *main_module;	 /* "" if none is recorded */
	GPtrArray *dependencies; /* struct go_module * */
};

/*
 * Reads an ELF file of any class and byte order, as "go version -m" does.
 * Returns NULL if it is not a Go program, or is damaged.
 */
struct go_buildinfo *go_buildinfo_parse(GBytes *executable);

void go_buildinfo_free(struct go_buildinfo *info);

typedef struct go_buildinfo go_buildinfo_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(go_buildinfo_t, go_buildinfo_free)
