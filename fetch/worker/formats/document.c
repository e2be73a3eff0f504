#include "fetch/worker/formats/document.h"

#include <stdlib.h>
#include <string.h>

/* Each of a file's many documents may expand only in proportion to its size. */
#define NODES_PER_BYTE 64

static void document_free(void *data)
{
	struct document *document = data;

	g_free(document->file);
	g_free(document->text);
	g_free(document->problem);
	template_mask_free(document->mask);
	yaml_tree_free(document->tree);
	g_free(document);
}

static struct yaml_tree *parse(const struct document *document,
			       const char *text, const struct limits *limits,
			       GError **error)
{
	size_t size = strlen(text);
	g_autoptr(GBytes) bytes = g_bytes_new_static(text, size);
	struct limits own = *limits;

	own.yaml_nodes = MIN(own.yaml_nodes, NODES_PER_BYTE * (size + 1));
	return yaml_tree_parse_part("", bytes, document->line, &own, error);
}

static void restore_actions(const struct document *document)
{
	const GPtrArray *nodes = document->tree->nodes;

	for (unsigned i = 0; i < nodes->len; i++) {
		struct value *value = nodes->pdata[i];
		g_autofree char *masked = value->text;

		value->text =
			masked ? template_mask_restore(document->mask, masked)
			       : NULL;
	}
}

/* Takes text. */
static struct document *document_new(const char *file, unsigned line,
				     char *text, const struct limits *limits)
{
	static const struct value empty = { .kind = VALUE_NULL };
	struct document *document = g_new0(struct document, 1);
	g_autoptr(GError) error = NULL;

	document->file = g_strdup(file);
	document->line = line;
	document->text = text;
	document->tree = parse(document, text, limits, &error);
	if (error && strstr(text, "{{")) {
		g_clear_error(&error);
		document->mask = template_mask_new(text, line);
		document->tree = parse(document, document->mask->text->str,
				       limits, &error);
	}

	/* The parser had no file name, so it says ":LINE: PROBLEM". */
	if (error) {
		char *rest;

		document->problem_line = strtoul(error->message + 1, &rest, 10);
		document->problem = g_strdup(rest + strspn(rest, ": "));
		return document;
	}
	if (document->mask)
		restore_actions(document);

	const GPtrArray *roots = document->tree->root->items;
	document->root = roots->len ? roots->pdata[0] : &empty;
	return document;
}

/* YAML allows these three dashes nowhere else, not even in a block of text. */
static bool starts_document(const char *line)
{
	return strncmp(line, "---", 3) == 0 &&
	       (!line[3] || g_ascii_isspace(line[3]));
}

GPtrArray *document_read_all(const char *file, GBytes *bytes,
			     const char *marker, const struct limits *limits)
{
	GPtrArray *documents = g_ptr_array_new_with_free_func(document_free);
	size_t size;
	const void *data = g_bytes_get_data(bytes, &size);
	g_autofree char *text = size ? text_decode(data, size) : NULL;
	unsigned line = 1;

	for (const char *start = text, *end; start && *start; start = end) {
		unsigned first_line = line;

		end = start;
		do {
			end += strcspn(end, "\n");
			end += *end == '\n';
			line++;
		} while (*end && !starts_document(end));

		/* The next document parses without its %YAML directive. */
		g_autofree char *part = g_strndup(start, end - start);
		if (*part != '%' && strstr(part, marker))
			g_ptr_array_add(documents,
					document_new(file, first_line,
						     g_steal_pointer(&part),
						     limits));
	}
	return documents;
}

static unsigned last_line(const struct value *value)
{
	unsigned line = value->line;

	while (value->items && value->items->len > 0) {
		value = value->items->pdata[value->items->len - 1];
		line = MAX(line, value->line);
	}
	return line;
}

/* The line of an action in or right after map that may print keys, or 0. */
static unsigned find_output(const struct template_mask *mask,
			    const struct value *map)
{
	unsigned last = last_line(map);

	for (unsigned number = map->line;; number++) {
		const struct template_line *line =
			template_mask_line(mask, number);

		if (!line || (number > last && !line->is_blank))
			return 0;
		if (line->has_output)
			return number;
	}
}

/*
 * Whether a branch of the template decides what is under a key of map. If two
 * branches have the key, the tree has the first one's key and the last one's
 * value. A scalar in a single branch leaves the default to apply otherwise.
 */
static bool is_conditional(const struct template_mask *mask,
			   const struct value *map, const struct value *value)
{
	unsigned position = 0;

	g_ptr_array_find(map->items, value, &position);

	const struct value *key = map->keys->pdata[position];
	struct template_branch branch = template_mask_branch(mask, key->line);
	return value->line > branch.last ||
	       (value->text && map->line < branch.first);
}

struct field document_field(const struct document *document,
			    const struct value *map, const char *path)
{
	const struct template_mask *mask = document->mask;
	struct field field = { document->file, path, .value = map };
	g_auto(GStrv) keys = g_strsplit(path, ".", -1);

	for (char **key = keys; *key && field.value; key++) {
		const struct value *parent = field.value;
		const struct value *value = value_get(parent, *key);

		field.value = value_is_null(value) ? NULL : value;
		field.text = value && value->text && *value->text ? value->text
								  : NULL;
		if (!field.value) {
			unsigned output = mask ? find_output(mask, parent) : 0;

			field.line = output ?: parent->line;
			field.is_templated |= output != 0;
			continue;
		}
		field.line = value->line;
		field.is_templated |=
			(field.text && template_is_in(field.text)) ||
			(mask && is_conditional(mask, parent, value));
	}
	return field;
}
