#include "fs/projection/kustomize.h"

#include "base/log.h"
#include "base/path.h"
#include "fs/inode/projected_file.h"
#include "fs/projection/worktree_root.h"

#include <string.h>

/* Bounds the work that one lookup can cause. */
#define MAX_PREFETCHED_SITES 256

/* Every manifest that has a say in one path. */
struct hearing {
	GPtrArray *declarations;
	bool wanted; /* by one from which it has not been deleted */
};

static GPtrArray *declarations_new(void)
{
	return g_ptr_array_new_with_free_func(
		(GDestroyNotify)declaration_unref);
}

static bool admit(struct declaration *declaration, bool removed, void *data)
{
	struct hearing *hearing = data;

	hearing->wanted |= !removed;
	if (!g_ptr_array_find(hearing->declarations, declaration, NULL))
		g_ptr_array_add(hearing->declarations,
				declaration_ref(declaration));
	return true;
}

/* Sets *owner, which is one of declarations, along with the result. */
static const struct claim *pick(const GPtrArray *declarations, const char *path,
				struct declaration **owner)
{
	const struct declaration *first = declarations->pdata[0];
	g_autoptr(GPtrArray) claims = g_ptr_array_new();

	for (unsigned i = 0; i < declarations->len; i++) {
		const struct declaration *next = declarations->pdata[i];

		/* Another tree has another remote, and other credentials. */
		if (strcmp(next->root, first->root) != 0)
			return NULL;
		g_ptr_array_extend(claims, next->plan->claims, NULL, NULL);
	}

	g_autofree char *why = NULL;
	const struct claim *claim =
		claim_pick(claims, declaration_locate(first, path), &why);
	if (why)
		log_debug("not serving /%s: %s", path, why);
	for (unsigned i = 0; claim && i < declarations->len; i++) {
		*owner = declarations->pdata[i];
		if (g_ptr_array_find((*owner)->plan->claims, claim, NULL))
			break;
	}
	return claim;
}

struct binding *unpacked_chart(const struct unpacked *self,
			       const struct caller *caller, const char *path)
{
	g_autoptr(GPtrArray) declarations = declarations_new();
	struct hearing hearing = { .declarations = declarations };

	if (!sites_name(self->sites, path))
		return NULL;
	sites_visit(self->sites, caller, path, false, admit, &hearing);
	if (!hearing.wanted)
		return NULL;

	g_autofree char *parent = path_parent(path);
	sites_visit(self->sites, caller, parent, true, admit, &hearing);

	struct declaration *owner = NULL;
	const struct claim *claim = pick(declarations, path, &owner);
	return owner ? bindings_get(self->bindings, path, owner->plan, claim)
		     : NULL;
}

/* What the visitors below work on. */
struct search {
	const struct unpacked *self;
	const char *path;
	GPtrArray *found; /* paths */
	bool success;
};

static bool is_held(const struct unpacked *self,
		    const struct declaration *declaration,
		    const struct claim *claim, const char *claimed)
{
	g_autofree char *path =
		claimed ? path_child(declaration->root, claimed) : NULL;

	return path && bindings_is_held(self->bindings, path, claim);
}

static bool lies_below(const struct declaration *declaration,
		       const char *claimed, const char *directory)
{
	const char *inside = declaration_locate(declaration, directory);

	return claimed && strcmp(inside, claimed) != 0 &&
	       path_contains(inside, claimed);
}

static bool find_way(struct declaration *declaration, bool removed, void *data)
{
	struct search *search = data;
	const GPtrArray *claims = declaration->plan->claims;

	for (unsigned i = 0; i < claims->len && !removed; i++) {
		const struct claim *claim = claims->pdata[i];

		if (claim->request &&
		    lies_below(declaration, claim->path, search->path) &&
		    !is_held(search->self, declaration, claim, claim->path) &&
		    !is_held(search->self, declaration, claim, claim->alias))
			search->success = true;
	}
	return !search->success;
}

bool unpacked_leads_on(const struct unpacked *self, const struct caller *caller,
		       const char *path)
{
	struct search search = { .self = self, .path = path };

	sites_visit(self->sites, caller, path, false, find_way, &search);
	return search.success;
}

static void add_if_served(struct search *search,
			  const struct declaration *declaration,
			  const struct claim *claim, const char *claimed)
{
	if (!lies_below(declaration, claimed, search->path))
		return;

	g_autofree char *path = path_child(declaration->root, claimed);
	if (bindings_is_served(search->self->bindings, path, claim))
		g_ptr_array_add(search->found, g_steal_pointer(&path));
}

static bool find_served(struct declaration *declaration, bool removed,
			void *data)
{
	const GPtrArray *claims = declaration->plan->claims;

	for (unsigned i = 0; i < claims->len && !removed; i++) {
		const struct claim *claim = claims->pdata[i];

		add_if_served(data, declaration, claim, claim->path);
		add_if_served(data, declaration, claim, claim->alias);
	}
	return true;
}

void unpacked_list(const struct unpacked *self, const struct caller *caller,
		   const char *path, uint64_t node, struct dirents *out)
{
	g_autoptr(GPtrArray) served = g_ptr_array_new_with_free_func(g_free);
	struct search search = { .self = self, .path = path, .found = served };

	sites_visit(self->sites, caller, path, false, find_served, &search);
	for (unsigned i = 0; i < served->len; i++) {
		const char *chart = served->pdata[i];
		g_autoptr(binding_t) binding =
			unpacked_chart(self, caller, chart);
		if (!binding)
			continue;

		/* A walk that goes on into it must cause no request. */
		binding_keep(binding, caller->process);

		const char *rest = chart + strlen(path) + 1;
		g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
		uint64_t edition =
			strchr(rest, '/') ? 0 : binding_edition(binding);
		dirents_add(out, name, S_IFDIR,
			    phantom_inode(node, name, edition));
	}
}

/* The kustomizations of one build, as they are found. */
struct build {
	const struct unpacked *self;
	const struct caller *caller;
	const char *path;
	bool flat; /* its kustomize is older than 5.3 */
	GPtrArray *directories;
};

static void include(struct build *build, const char *directory)
{
	if (build->directories->len < MAX_PREFETCHED_SITES &&
	    !g_ptr_array_find_with_equal_func(build->directories, directory,
					      g_str_equal, NULL))
		g_ptr_array_add(build->directories, g_strdup(directory));
}

static bool find_asker(struct declaration *declaration,
		       bool removed G_GNUC_UNUSED, void *data)
{
	struct build *build = data;
	const struct claim *claim = declaration_find(declaration, build->path);
	if (!claim)
		return true;

	const char *inside = declaration_locate(declaration, build->path);
	build->flat = g_strcmp0(claim->path, inside) != 0;
	include(build, declaration->directory);
	return false;
}

static void include_overlays(struct build *build)
{
	for (unsigned i = 0; i < build->directories->len; i++) {
		g_autoptr(GPtrArray) overlays =
			sites_overlays(build->self->sites, build->caller,
				       build->directories->pdata[i]);

		for (unsigned j = 0; j < overlays->len; j++)
			include(build, overlays->pdata[j]);
	}
}

static void prefetch_claim(const struct build *build,
			   const struct declaration *declaration,
			   const struct claim *claim)
{
	const char *claimed =
		build->flat && claim->alias ? claim->alias : claim->path;
	if (!claim->request || !claimed)
		return;

	g_autofree char *path = path_child(declaration->root, claimed);
	if (strcmp(path, build->path) == 0 ||
	    territory_has(build->self->mount, path))
		return;

	g_autoptr(binding_t) binding =
		unpacked_chart(build->self, build->caller, path);
	if (binding && !binding_lease(binding, build->caller->process))
		binding_fetch(binding);
}

static void prefetch_site(struct build *build, const char *directory)
{
	g_autoptr(declaration_t) declaration = sites_declare(
		build->self->sites, build->caller, PLAN_KUSTOMIZE, directory);
	if (!declaration)
		return;

	const struct plan *plan = declaration->plan;
	for (unsigned i = 0; i < plan->claims->len; i++)
		prefetch_claim(build, declaration, plan->claims->pdata[i]);
	for (char **base = plan->bases; *base; base++) {
		g_autofree char *path = path_child(declaration->root, *base);

		include(build, path);
	}
}

void unpacked_prefetch(const struct unpacked *self, const struct caller *caller,
		       const char *path)
{
	g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
	struct build build = { self, caller, path, .directories = found };

	sites_visit(self->sites, caller, path, false, find_asker, &build);
	include_overlays(&build);
	for (unsigned i = 0; i < found->len; i++)
		prefetch_site(&build, found->pdata[i]);
}
