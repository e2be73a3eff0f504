/* Records what callers do. lookup.c and readdir.c act on it. */
#include "fs/projection/private.h"

#include "base/path.h"
#include "fs/projection/worktree_root.h"

#include <fcntl.h>
#include <string.h>

#define HELMIGNORE_NAME ".helmignore"
#define CHART_NAME "Chart.yaml"

struct projection *projection_new(const struct filesystem_options *mount,
				  struct backing *backing,
				  struct parking *parking)
{
	struct projection *self = g_new0(struct projection, 1);

	self->mount = mount;
	self->backing = backing;
	self->nodes = backing_nodes(backing);
	self->plans = plan_table_new(mount);
	self->slots = slots_new(&chart_slot_type, mount->engine, parking);
	self->kustomize = (struct kustomize_projection){ mount, self->plans,
							 self->slots };
	self->helm = helm_projection_new(mount, self->plans, self->slots);
	return self;
}

void projection_free(struct projection *self)
{
	helm_projection_free(self->helm);
	slots_free(self->slots);
	plan_table_free(self->plans);
	g_free(self);
}

void projection_sweep(struct projection *self)
{
	helm_projection_sweep(self->helm);
	plan_table_sweep(self->plans);
	if (slots_sweep(self->slots))
		engine_trim(self->mount->engine);
}

char *projection_chart_of(const char *path)
{
	return strcmp(path_name(path), CHARTS_NAME) == 0 ? path_parent(path)
							 : NULL;
}

void projection_note_change(struct projection *self)
{
	plan_table_invalidate(self->plans);
}

static bool has_file(struct projection *self, struct node *directory,
		     const char *name)
{
	autoborrowed borrowed = backing_borrow(self->backing, directory);
	struct stat st;

	return borrowed.fd >= 0 &&
	       fstatat(borrowed.fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0;
}

void projection_plan_beside(struct projection *self,
			    const struct caller *caller, struct node *parent,
			    const char *path)
{
	g_autofree char *directory = projection_chart_of(path);

	/* A directory that is known has its manifests checked when it is
	 * visited. */
	if (!directory || !parent->real ||
	    plan_table_declares_below(self->plans, path))
		return;
	for (const char *const *name = kustomization_names; *name; name++) {
		if (has_file(self, parent, *name)) {
			g_autoptr(current_plan_t) declared G_GNUC_UNUSED =
				plan_table_get(self->plans, caller,
					       PLAN_KUSTOMIZE, directory);
			return;
		}
	}
}

static bool is_manifest(const char *name)
{
	return strcmp(name, CHART_NAME) == 0 ||
	       g_strv_contains(kustomization_names, name);
}

bool projection_watches(const char *name, const struct stat *st)
{
	/* An OPEN would not tell by which of its names a manifest was found. */
	bool is_linked = st && (S_ISLNK(st->st_mode) ||
				(S_ISREG(st->st_mode) && st->st_nlink > 1));

	return strcmp(name, HELMIGNORE_NAME) == 0 ||
	       (is_linked && is_manifest(name));
}

static void note_manifest(struct projection *self, fuse_req_t req,
			  struct node *parent, const char *name)
{
	struct caller caller = caller_of(req);
	g_autofree char *directory = nodes_path(self->nodes, parent, NULL);

	if (!directory || caller.role == ROLE_GIT)
		return;
	if (strcmp(name, HELMIGNORE_NAME) == 0)
		helm_projection_probe(self->helm, &caller, directory);
	else if (strcmp(name, CHART_NAME) == 0)
		helm_projection_load(self->helm, &caller, directory);
	else
		plan_table_open(self->plans, &caller, directory);
}

void projection_note_lookup(struct projection *self, fuse_req_t req,
			    struct node *parent, const char *name)
{
	if (is_manifest(name) || has_file(self, parent, CHART_NAME))
		note_manifest(self, req, parent, name);
}

void projection_note_open(struct projection *self, fuse_req_t req,
			  struct node *node)
{
	g_autofree char *name = NULL;
	struct node *parent = nodes_parent(self->nodes, node, &name);
	if (!parent)
		return;

	if (is_manifest(name))
		note_manifest(self, req, parent, name);
	nodes_unref(self->nodes, parent);
}

void projection_note_creation(struct projection *self, struct node *parent,
			      const char *name)
{
	g_autofree char *chart = strcmp(name, HELMIGNORE_NAME) == 0
					 ? nodes_path(self->nodes, parent, NULL)
					 : NULL;

	if (chart)
		helm_projection_cancel_probe(self->helm, chart);
}

void projection_note_rmdir(struct projection *self, fuse_req_t req,
			   struct node *parent, const char *name)
{
	g_autofree char *path = nodes_path(self->nodes, parent, name);
	if (!path)
		return;

	g_autofree char *chart = projection_chart_of(path);
	if (chart) {
		struct caller caller = caller_of(req);

		if (caller.role != ROLE_GIT)
			projection_plan_beside(self, &caller, parent, path);
		helm_projection_remove(self->helm, chart, NULL);
	}
	if (chart || plan_table_declares_below(self->plans, path))
		slots_clear_backoff(self->slots, path);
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

bool projection_rules_out(struct projection *self, struct node *parent,
			  const char *name)
{
	/* git looks for these in every directory, and kustomize for the rest.
	 */
	static const char *const names[] = { ".git", ".gitignore",
					     ".gitattributes", ".gitmodules",
					     NULL };

	if (!parent->real)
		return false;
	if (g_strv_contains(names, name) ||
	    g_strv_contains(kustomization_names, name))
		return true;

	g_autofree char *path = nodes_path(self->nodes, parent, name);
	return path &&
	       (g_str_has_prefix(path, ".git/") || strstr(path, "/.git/"));
}
