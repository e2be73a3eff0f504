/* The projection's lifetime, and what its other files share. */
#include "fs/projection/private.h"

#include "base/path.h"

#include <fcntl.h>
#include <string.h>

struct projection *projection_new(const struct filesystem_options *mount,
				  struct backing *backing, struct slots *slots,
				  struct callers *callers)
{
	struct projection *self = g_new0(struct projection, 1);

	self->mount = mount;
	self->backing = backing;
	self->nodes = backing_nodes(backing);
	self->callers = callers;
	self->renders = renders_new();
	self->plans = plan_table_new(mount);
	self->slots = slots;
	self->blind = blind_builds_new(mount, self->slots);
	self->pulls = pulls_new();
	self->kustomize =
		(struct kustomize_projection){ mount,	    self->plans,
					       self->slots, self->blind,
					       self->pulls, self->renders };
	self->helm = helm_projection_new(mount, callers, self->plans,
					 self->slots, self->renders);
	return self;
}

void projection_free(struct projection *self)
{
	helm_projection_free(self->helm);
	pulls_free(self->pulls);
	blind_builds_free(self->blind);
	renders_free(self->renders);
	plan_table_free(self->plans);
	g_free(self);
}

void projection_restore(struct projection *self)
{
	int64_t started = g_get_monotonic_time();

	renders_restore(self->renders);
	pulls_restore(self->pulls);
	blind_builds_restore(self->blind);
	plan_table_restore(self->plans);
	helm_projection_restore(self->helm, started);
}

void projection_sweep(struct projection *self)
{
	helm_projection_sweep(self->helm);
	blind_builds_sweep(self->blind);
	pulls_sweep(self->pulls);
	plan_table_sweep(self->plans);
	if (slots_sweep(self->slots))
		engine_trim(self->mount->engine);
}

char *projection_chart_of(const char *path)
{
	return strcmp(path_name(path), CHARTS_NAME) == 0 ? path_parent(path)
							 : NULL;
}

bool projection_has_file(struct projection *self, struct node *directory,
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
		if (projection_has_file(self, parent, *name)) {
			g_autoptr(current_plan_t) declared G_GNUC_UNUSED =
				plan_table_get(self->plans, caller,
					       PLAN_KUSTOMIZE, directory);
			return;
		}
	}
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
