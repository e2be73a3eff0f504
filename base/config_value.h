/* Parses the values of configuration keys into the fields of a struct. */
#pragma once

#include "base/config.h"

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>

/* Each comment gives the type of the field that holds the value. */
enum setting_kind {
	SETTING_FLAG,	     /* bool */
	SETTING_CHOICE,	     /* bool, set by the second of two words */
	SETTING_PERMISSION,  /* enum permission */
	SETTING_COUNT,	     /* uint64_t */
	SETTING_SIZE,	     /* uint64_t */
	SETTING_DURATION,    /* int64_t */
	SETTING_TEXT,	     /* char * */
	SETTING_REGISTRY,    /* char * */
	SETTING_PROXY,	     /* char * */
	SETTING_HOSTS,	     /* char **; the key may be repeated */
	SETTING_URLS,	     /* char **; the key may be repeated */
	SETTING_REMOTES,     /* char **; the key may be repeated */
	SETTING_PROJECTS,    /* char **; the key may be repeated */
	SETTING_PROGRAMS,    /* char **; the key may be repeated */
	SETTING_FILE,	     /* struct named_file */
	SETTING_BINARY_FILE, /* the same, but it need not be text */
	SETTING_DIRECTORY,   /* struct named_file */
};

/* A table of these, ended by a NULL key, describes one struct. */
struct setting {
	const char *key;
	size_t offset;
	enum setting_kind kind;
	bool may_be_zero;
	const char *words[2]; /* of a choice */
};

/* Whether the key may be repeated. */
bool config_value_is_list(const struct setting *setting);

/*
 * Stores a value that was read at a line of the file at path. Sets
 * CHARTFS_ERROR_INVALID, with a message that does not repeat the value.
 */
bool config_value_store(const struct setting *setting, void *object,
			const char *value, const char *path, unsigned line,
			GError **error);

/* Checks that every file and directory named in object can be read. */
bool config_values_check_files(const struct setting *table, const void *object,
			       const struct config_file_rules *rules,
			       GError **error);

/* Frees what config_value_store() put in object. */
void config_values_clear(const struct setting *table, void *object);
