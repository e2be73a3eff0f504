/* The parts of .gitattributes that change which bytes git hands out. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* What "eol=crlf" does to a file as it leaves the repository. */
enum line_ends {
	LINE_ENDS_KEPT,
	LINE_ENDS_CRLF,
	LINE_ENDS_CRLF_IF_TEXT, /* with text=auto */
};

struct attributes {
	bool export_ignore;
	enum line_ends line_ends;
};

/* The rules of one directory, on top of those of the directories above it. */
struct git_attributes;

/*
 * Never fails: as in git, lines that make no sense are passed over. directory
 * is "" for the root. outer may be NULL, and must outlast the result.
 */
struct git_attributes *git_attributes_parse(const struct git_attributes *outer,
					    const char *directory,
					    const char *text);
void git_attributes_free(struct git_attributes *rules);

/* path is from the root, and below the rules' directory. rules may be NULL. */
struct attributes git_attributes_of(const struct git_attributes *rules,
				    const char *path, bool is_directory);

/* A new reference to content, or a converted copy. */
GBytes *git_attributes_convert(GBytes *content, enum line_ends line_ends);

typedef struct git_attributes git_attributes_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_attributes_t, git_attributes_free)
