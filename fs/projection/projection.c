/* The triggers. What follows from them is in presence.c and listings.c. */
#include "base/path.h"
#include "fs/projection/private.h"

#include "fetch/worker/formats/kustomization.h"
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
	self->sites = sites_new(mount);
	self->bindings = bindings_new(mount->engine, parking);
	self->unpacked =
		(struct unpacked){ mount, self->sites, self->bindings };
	self->packed = packed_new(mount, self->sites, self->bindings);
	return self;
}

void projection_free(struct projection *self)
{
	packed_free(self->packed);
	bindings_free(self->bindings);
	sites_free(self->sites);
	g_free(self);
}

void projection_sweep(struct projection *self)
{
	packed_sweep(self->packed);
	sites_sweep(self->sites);
	if (bindings_sweep(self->bindings))
		engine_trim(self->mount->engine);
}

char *projection_chart_of(const char *path)
{
	return strcmp(path_name(path), CHARTS_NAME) == 0 ? path_parent(path)
							 : NULL;
}

void projection_note_change(struct projection *self)
{
	sites_doubt(self->sites);
}

static bool has_file(struct projection *self, struct node *directory,
		     const char *name)
{
	autoloan loan = backing_borrow(self->backing, directory);
	struct stat st;

	return loan.fd >= 0 &&
	       fstatat(loan.fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0;
}

void projection_declare_beside(struct projection *self,
			       const struct caller *caller, struct node *parent,
			       const char *path)
{
	g_autofree char *directory = projection_chart_of(path);

	/* A site that is known has its manifests checked when it is visited. */
	if (!directory || !parent->real || sites_concern(self->sites, path))
		return;
	for (const char *const *name = kustomization_names; *name; name++) {
		if (has_file(self, parent, *name)) {
			g_autoptr(declaration_t) declared G_GNUC_UNUSED =
				sites_declare(self->sites, caller,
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
		packed_probe(self->packed, &caller, directory);
	else if (strcmp(name, CHART_NAME) == 0)
		packed_load(self->packed, &caller, directory);
	else
		sites_open(self->sites, &caller, directory);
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
		packed_cancel_probe(self->packed, chart);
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
			projection_declare_beside(self, &caller, parent, path);
		packed_remove(self->packed, chart, NULL);
	}
	if (chart || sites_concern(self->sites, path))
		bindings_forgive(self->bindings, path);
	sites_remove(self->sites, path);
}

void projection_note_unlink(struct projection *self, struct node *parent,
			    const char *name)
{
	g_autofree char *path = nodes_path(self->nodes, parent, NULL);
	g_autofree char *chart = path ? projection_chart_of(path) : NULL;

	if (chart)
		packed_remove(self->packed, chart, name);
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
