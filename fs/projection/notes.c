/* Records what callers do. lookup.c and readdir.c act on it. */
#include "fs/projection/private.h"

#include "base/log.h"
#include "base/metrics.h"
#include "base/path.h"
#include "base/text.h"
#include "fs/projection/worktree_root.h"

#include <string.h>

#define HELMIGNORE_NAME ".helmignore"

void projection_note_change(struct projection *self)
{
	plan_table_invalidate(self->plans);
}

void projection_adjust_view(struct projection *self, struct caller *caller,
			    struct node *node)
{
	g_autofree char *path = caller->updates && node
					? nodes_path(self->nodes, node, NULL)
					: NULL;

	if (path &&
	    worktree_root_may_be_strict(self->kustomize.mount, caller, path))
		caller->view = VIEW_HELM;
}

bool projection_watches_file(const char *name)
{
	return strcmp(name, HELMIGNORE_NAME) == 0 ||
	       strcmp(name, CHART_NAME) == 0 ||
	       g_strv_contains(kustomization_names, name);
}

bool projection_watches_write(const char *name)
{
	return g_strv_contains(kustomization_names, name);
}

bool projection_watches_lookup(const char *name, const struct stat *st)
{
	if (!st)
		return strcmp(name, HELMIGNORE_NAME) == 0;

	/* An OPEN would not tell by which of its names a file was found. */
	bool is_linked = S_ISLNK(st->st_mode) ||
			 (S_ISREG(st->st_mode) && st->st_nlink > 1);
	return is_linked && strcmp(name, CHART_NAME) != 0 &&
	       projection_watches_file(name);
}

bool projection_may_cache_name(const char *name, const struct stat *st)
{
	/*
	 * The kernel keeps what it has cached when a link is renamed, as by
	 * ln -sf, and when a file gains a second name.
	 */
	return !S_ISLNK(st->st_mode) && strcmp(name, HELMIGNORE_NAME) != 0 &&
	       !projection_watches_lookup(name, st);
}

static bool follows_helm(const struct caller *caller)
{
	return caller->view == VIEW_HELM || caller->view == VIEW_BLIND;
}

void projection_note_open(struct projection *self, const struct caller *caller,
			  struct node *parent, const char *name)
{
	if (caller->view == VIEW_REAL ||
	    !g_strv_contains(kustomization_names, name))
		return;

	g_autofree char *directory = nodes_path(self->nodes, parent, NULL);
	if (directory)
		plan_table_open(self->plans, caller, directory);
	if (caller->may_be_kustomize)
		pulls_watch(self->pulls, caller->process);
}

/* Numbers one process's reading of the kustomization in directory. */
static uint64_t starter_of(const char *directory, uint64_t reader)
{
	return reader ? reader ^ g_str_hash(directory) : 0;
}

void projection_note_write(struct projection *self, struct node *parent,
			   uint64_t writer)
{
	g_autofree char *directory = nodes_path(self->nodes, parent, NULL);

	if (directory)
		blind_builds_cancel(self->blind, starter_of(directory, writer));
}

void projection_note_read(struct projection *self, const struct caller *caller,
			  struct node *parent, const char *name,
			  uint64_t reader)
{
	g_autofree char *directory = nodes_path(self->nodes, parent, NULL);
	if (!directory || !follows_helm(caller))
		return;

	if (strcmp(name, CHART_NAME) == 0) {
		helm_projection_end_probe(self->helm, caller, directory,
					  reader);
	} else if (strcmp(name, HELMIGNORE_NAME) == 0) {
		if (projection_has_file(self, parent, CHART_NAME))
			helm_projection_probe(self->helm, caller, directory,
					      reader);
	} else if (caller->view == VIEW_BLIND) {
		kustomize_projection_start_build(&self->kustomize, caller,
						 directory,
						 starter_of(directory, reader));
	}
}

bool projection_may_read(struct projection *self, const struct caller *caller,
			 struct node *parent, const char *name)
{
	if ((!caller->may_be_kustomize && caller->view != VIEW_BLIND) ||
	    caller->view == VIEW_REAL ||
	    !g_strv_contains(kustomization_names, name))
		return true;

	g_autofree char *directory = nodes_path(self->nodes, parent, NULL);
	if (!directory)
		return true;

	g_autoptr(current_plan_t) current =
		plan_table_get(self->plans, caller, PLAN_KUSTOMIZE, directory);
	if (current || !worktree_root_may_be_strict(self->kustomize.mount,
						    caller, directory))
		return true;
	metrics_add(METRIC_REFUSALS, 1);
	log_warning(
		"stopping a build: the worker cannot read the manifests in /%s",
		directory);
	return false;
}

void projection_note_lookup(struct projection *self,
			    const struct caller *caller, struct node *parent,
			    const char *name)
{
	projection_note_open(self, caller, parent, name);
	projection_note_read(self, caller, parent, name, 0);
}

static bool may_pull(struct projection *self, pid_t process, const char *path)
{
	if (process)
		return pulls_watches(self->pulls, process);

	/* Without a plan, any name that is missing may be the build's chart. */
	return blind_builds_want(self->blind, path) ||
	       (pulls_watches(self->pulls, 0) &&
		!plan_table_declares_below(self->plans, path));
}

void projection_note_missing(struct projection *self, fuse_req_t req,
			     struct node *node, const char *name)
{
	if (pulls_watches_none(self->pulls) &&
	    blind_builds_is_empty(self->blind))
		return;

	g_autofree char *path = nodes_path(self->nodes, node, name);
	if (!path || !may_pull(self, caller_of(req).process, path))
		return;

	const struct caller caller = callers_recall(self->callers, req);
	kustomize_projection_note_missing(&self->kustomize, &caller, path);
}

void projection_note_creation(struct projection *self, fuse_req_t req,
			      struct node *parent, const char *name)
{
	g_autofree char *chart = strcmp(name, HELMIGNORE_NAME) == 0
					 ? nodes_path(self->nodes, parent, NULL)
					 : NULL;

	if (chart) {
		const struct caller caller = callers_recall(self->callers, req);

		helm_projection_end_probe(self->helm, &caller, chart, 0);
	}
}

/* git opens its index, or the .git file that leads there, before it looks. */
static void note_git(struct projection *self, const char *path)
{
	g_autofree char *padded = g_strconcat("/", path, "/", NULL);
	char *git = strstr(padded, "/.git/");

	if (git &&
	    (g_str_has_suffix(git, "/index/") || strcmp(git, "/.git/") == 0)) {
		*git = '\0';
		blind_builds_note_git(self->blind, padded + (git != padded));
	}
}

/* Finds the file that Helm reads last, or the one *skip files before that. */
static const struct chart_entry *last_file(const struct chart_entry *entry,
					   unsigned *skip)
{
	if (!entry->children)
		return (*skip)-- == 0 ? entry : NULL;

	const struct chart_entry *found = NULL;
	for (unsigned i = entry->children->len; i-- > 0 && !found;)
		found = last_file(entry->children->pdata[i], skip);
	return found;
}

/*
 * A file that Helm reads shortly before the last one. If possible it is not a
 * values file, since kustomize reads those before it runs helm.
 */
static const struct chart_entry *late_file(const struct chart_entry *root)
{
	for (unsigned i = root->children->len; i-- > 0;) {
		const struct chart_entry *child = root->children->pdata[i];
		unsigned skip = i + 1 == root->children->len;
		const struct chart_entry *found =
			g_strv_contains(WORDS(CHARTS_NAME, "crds", "templates"),
					child->name)
				? last_file(child, &skip)
				: NULL;
		if (found)
			return found;
	}
	return last_file(root, &(unsigned){ 1 });
}

static void note_member(struct projection *self, const char *path,
			const struct projected_file *member)
{
	g_auto(content_t) content = projected_file_content(member);
	if (!content.entry || !g_str_has_suffix(path, member->path))
		return;

	const struct chart_entry *root = &content.chart->root;
	g_autofree char *chart =
		g_strndup(path, strlen(path) - strlen(member->path) - 1);
	if (content.entry == late_file(root))
		blind_builds_near_end(self->blind, chart);
	else if (content.entry == last_file(root, &(unsigned){ 0 }))
		blind_builds_end(self->blind, chart);
}

static void note_archive(struct projection *self, const char *path,
			 const struct projected_file *archive)
{
	g_auto(content_t) content = projected_file_content(archive);
	if (!content.entry)
		return;

	for (unsigned i = 0; i < content.owner->charts->len; i++) {
		const struct chart *other = content.owner->charts->pdata[i];

		if (strcmp(other->archive.name, archive->path) > 0)
			return;
	}

	g_autofree char *charts = path_parent(path);
	blind_builds_near_end(self->blind, charts);
	blind_builds_end(self->blind, charts);
}

void projection_note_progress(struct projection *self, struct node *node)
{
	g_autofree char *path = blind_builds_is_empty(self->blind)
					? NULL
					: nodes_path(self->nodes, node, NULL);
	if (!path)
		return;

	if (node->real)
		note_git(self, path);
	else if (node->projected->kind == PROJECTED_MEMBER)
		note_member(self, path, node->projected);
	else if (node->projected->kind == PROJECTED_ARCHIVE)
		note_archive(self, path, node->projected);
}

void projection_note_rmdir(struct projection *self, const struct caller *caller,
			   struct node *parent, const char *name)
{
	g_autofree char *path = nodes_path(self->nodes, parent, name);
	if (!path)
		return;

	g_autofree char *chart = projection_chart_of(path);
	if (chart) {
		if (caller->view != VIEW_REAL)
			projection_plan_beside(self, caller, parent, path);
		helm_projection_remove(self->helm, chart, NULL);
	}
	if (chart || plan_table_declares_below(self->plans, path)) {
		slots_clear_backoff(self->slots, path);
		blind_builds_remove(self->blind, path);
	}
	pulls_note_removal(self->pulls, path);
	plan_table_remove(self->plans, path);
}

void projection_note_unlink(struct projection *self, struct node *parent,
			    const char *name)
{
	g_autofree char *path = nodes_path(self->nodes, parent, NULL);
	g_autofree char *chart = path ? projection_chart_of(path) : NULL;

	if (chart)
		helm_projection_remove(self->helm, chart, name);
}
