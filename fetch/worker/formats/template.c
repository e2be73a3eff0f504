#include "fetch/worker/formats/template.h"

#include "base/text.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* This noncharacter stands on both sides of an action's number. */
#define MARK "\xef\xb7\x91"

/* The items of a top-level list are indented by no more than this. */
#define OUTER_INDENT 2

struct masker {
	struct template_mask *mask;
	GArray *open; /* the positions of the unfinished branches */

	/* The line so far. An action may extend it over several. */
	GString *line;
	unsigned extra_lines;
	bool has_text;
	bool has_output;
	bool has_indent_call;
};

static unsigned current_line(const struct masker *masker)
{
	return masker->mask->first_line + masker->mask->lines->len;
}

static unsigned current_branch(const struct masker *masker)
{
	return g_array_index(masker->open, unsigned, masker->open->len - 1);
}

static void open_branch(struct masker *masker)
{
	GArray *branches = masker->mask->branches;
	const struct template_branch branch = { current_line(masker),
						UINT_MAX };

	g_array_append_val(masker->open, branches->len);
	g_array_append_val(branches, branch);
}

/* The branch may have begun in an earlier document, which we have not seen. */
static void close_branch(struct masker *masker)
{
	if (masker->open->len == 1)
		return;
	g_array_index(masker->mask->branches, struct template_branch,
		      current_branch(masker))
		.last = current_line(masker);
	g_array_set_size(masker->open, masker->open->len - 1);
}

static const char *skip_opening(const char *action)
{
	return action + strlen("{{") + strspn(action + strlen("{{"), "- \t\n");
}

/* What follows the action that text starts with, or NULL if it never ends. */
static const char *action_end(const char *text)
{
	const char *next = skip_opening(text);
	char quote = '\0';

	if (g_str_has_prefix(next, "/*"))
		next = strstr(next, "*/");
	for (; next && *next; next++) {
		if (quote == '"' && next[0] == '\\' && next[1])
			next++;
		else if (quote && *next == quote)
			quote = '\0';
		else if (!quote && (*next == '"' || *next == '`'))
			quote = *next;
		else if (!quote && next[0] == '}' && next[1] == '}')
			return next + strlen("}}");
	}
	return NULL;
}

static bool is_assignment(const char *body)
{
	const char *sign = body + strcspn(body, ":=|\"(");

	return *body == '$' && (*sign == '=' || g_str_has_prefix(sign, ":="));
}

/* Takes action. */
static void add_action(struct masker *masker, char *action)
{
	GPtrArray *actions = masker->mask->actions;
	const char *body = skip_opening(action);
	g_autofree char *word = g_strndup(body, strcspn(body, " \t\n(-}"));
	bool opens = g_strv_contains(
		WORDS("if", "else", "range", "with", "define", "block"), word);
	bool closes = g_strv_contains(WORDS("else", "end"), word);
	bool is_silent = g_str_has_prefix(body, "/*") || is_assignment(body);

	if (closes)
		close_branch(masker);
	if (opens)
		open_branch(masker);
	if (!is_silent)
		g_string_append_printf(masker->line, MARK "%u" MARK,
				       actions->len);
	masker->has_output |= !opens && !closes && !is_silent;
	masker->has_indent_call |= strstr(body, "indent ") != NULL;
	for (const char *next = action; *next; next++)
		masker->extra_lines += *next == '\n';
	g_ptr_array_add(actions, action);
}

static void end_line(struct masker *masker)
{
	struct template_mask *mask = masker->mask;
	struct template_line line = {
		.branch = current_branch(masker),
		.is_blank = !masker->has_text,
		.has_output = masker->has_output && !masker->has_text,
		.is_outer = !masker->has_indent_call &&
			    strspn(masker->line->str, " ") <= OUTER_INDENT,
	};

	if (masker->has_text)
		g_string_append(mask->text, masker->line->str);
	for (unsigned i = 0; i <= masker->extra_lines; i++) {
		g_string_append_c(mask->text, '\n');
		g_array_append_val(mask->lines, line);
		line = (struct template_line){ line.branch, .is_blank = true };
	}
	*masker = (struct masker){ mask, masker->open,
				   .line = g_string_truncate(masker->line, 0) };
}

struct template_mask *template_mask_new(const char *text, unsigned first_line)
{
	struct template_mask *mask = g_new(struct template_mask, 1);
	g_autoptr(GArray) open = g_array_new(false, false, sizeof(unsigned));
	g_autoptr(GString) line = g_string_new(NULL);
	struct masker masker = { mask, open, .line = line };
	bool may_have_actions = true;

	mask->text = g_string_new(NULL);
	mask->first_line = first_line;
	mask->lines = g_array_new(false, false, sizeof(struct template_line));
	mask->branches =
		g_array_new(false, false, sizeof(struct template_branch));
	mask->actions = g_ptr_array_new_with_free_func(g_free);
	open_branch(&masker);

	while (*text) {
		if (may_have_actions && text[0] == '{' && text[1] == '{') {
			const char *end = action_end(text);

			/* Trying each later "{{" would be quadratic. */
			may_have_actions = end != NULL;
			if (end)
				add_action(&masker,
					   g_strndup(text, end - text));
			text = end ?: text;
		} else if (*text == '\n') {
			end_line(&masker);
			text++;
		} else {
			masker.has_text |= !g_ascii_isspace(*text);
			g_string_append_c(line, *text++);
		}
	}
	end_line(&masker);
	return mask;
}

void template_mask_free(struct template_mask *mask)
{
	if (!mask)
		return;
	g_string_free(mask->text, true);
	g_array_unref(mask->lines);
	g_array_unref(mask->branches);
	g_ptr_array_unref(mask->actions);
	g_free(mask);
}

char *template_mask_restore(const struct template_mask *mask,
			    const char *scalar)
{
	g_auto(GStrv) parts = g_strsplit(scalar, MARK, -1);
	GString *text = g_string_new(NULL);

	for (size_t i = 0; parts[i]; i++) {
		unsigned long number = strtoul(parts[i], NULL, 10);

		/* A file may repeat a mark itself, so bound the length. */
		if (i % 2 == 0)
			g_string_append(text, parts[i]);
		else if (number < mask->actions->len)
			g_string_append_printf(
				text, "%.100s",
				(char *)mask->actions->pdata[number]);
	}
	return g_string_free(text, false);
}

const struct template_line *template_mask_line(const struct template_mask *mask,
					       unsigned number)
{
	if (number < mask->first_line ||
	    number - mask->first_line >= mask->lines->len)
		return NULL;
	return &g_array_index(mask->lines, struct template_line,
			      number - mask->first_line);
}

struct template_branch template_mask_branch(const struct template_mask *mask,
					    unsigned number)
{
	const struct template_line *line = template_mask_line(mask, number);

	return g_array_index(mask->branches, struct template_branch,
			     line ? line->branch : 0);
}

bool template_is_in(const char *text)
{
	return strstr(text, "{{") || strstr(text, "${") || strstr(text, "$(");
}
