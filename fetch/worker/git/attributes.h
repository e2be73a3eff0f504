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

/*
 * A list of rules, in which a later one overrides an earlier. Shorten it to
 * forget the rules that were added last.
 */
GPtrArray *git_attributes_new(void);

/*
 * Adds the rules of a .gitattributes file that is depth directories below the
 * root. As in git, lines that make no sense are passed over.
 */
void git_attributes_add(GPtrArray *rules, unsigned depth, const char *text);

/* path is from the root, and below the directory of every rule. */
struct attributes git_attributes_of(const GPtrArray *rules, const char *path,
				    bool is_directory);

/* A copy of data, with those line ends. */
GString *git_attributes_convert(const char *data, size_t size,
				enum line_ends line_ends);
