#include "fs/projection/kustomize.h"

#include "base/log.h"
#include "base/path.h"
#include "fs/inode/projected_file.h"
#include "fs/projection/worktree_root.h"

#include <string.h>

/* Bounds the work that one lookup can cause. */
#define MAX_PREFETCHED_DIRS 256

/* The plans that declare a chart at one path. */
struct path_decls {
	const char *path;
	GPtrArray *current_plans;
	bool wanted;   /* by one from which it has not been deleted */
	char *refusal; /* why it is not served, whatever other plans declare */
	const struct chart_decl *decl;
	struct current_plan *owner; /* of decl */
};

static GPtrArray *current_plans_new(void)
{
	return g_ptr_array_new_with_free_func(
		(GDestroyNotify)current_plan_unref);
}

/* Chooses among the plans so far. Returns why they rule the path out, or NULL.
 */
static char *pick(struct path_decls *found)
{
	const GPtrArray *current_plans = found->current_plans;
	const struct current_plan *first = current_plans->pdata[0];
	g_autoptr(GPtrArray) decls = g_ptr_array_new();

	for (unsigned i = 0; i < current_plans->len; i++) {
		const struct current_plan *next = current_plans->pdata[i];

		/* Another tree has another remote, and other credentials. */
		if (strcmp(next->root, first->root) != 0)
			return g_strdup_printf(
				"two work trees declare a chart for /%s",
				found->path);
		g_ptr_array_extend(decls, next->plan->decls, NULL, NULL);
	}

	char *why = NULL;
	found->decl = chart_decl_pick(
		decls, current_plan_locate(first, found->path), &why);
	if (why)
		log_debug("not serving /%s: %s", found->path, why);
	for (unsigned i = 0; found->decl && i < current_plans->len; i++) {
		found->owner = current_plans->pdata[i];
		if (g_ptr_array_find(found->owner->plan->decls, found->decl,
				     NULL))
			break;
	}
	return why;
}

static bool admit(struct current_plan *current, bool removed, void *data)
{
	struct path_decls *found = data;

	found->wanted |= !removed;
	if (!g_ptr_array_find(found->current_plans, current, NULL)) {
		g_ptr_array_add(found->current_plans,
				current_plan_ref(current));
		found->refusal = pick(found);
	}
	return !found->refusal;
}

static bool is_strict(const struct kustomize_projection *self,
		      const struct chart_decl *decl)
{
	g_autoptr(config_t) config = engine_config(self->mount->engine);

	return decl && chart_decl_is_strict(decl, config);
}

/* Whether kustomize must not be left to pull the chart that was found. */
static bool has_strict_decl(const struct kustomize_projection *self,
			    const struct path_decls *found)
{
	for (unsigned i = 0; i < found->current_plans->len; i++) {
		const struct current_plan *next =
			found->current_plans->pdata[i];
		const char *path = current_plan_locate(next, found->path);

		for (unsigned k = 0; path && k < next->plan->decls->len; k++) {
			const struct chart_decl *decl =
				next->plan->decls->pdata[k];

			if ((g_strcmp0(decl->path, path) == 0 ||
			     g_strcmp0(decl->alias, path) == 0) &&
			    is_strict(self, decl))
				return true;
		}
	}
	return false;
}

/* Admits the plans that have a say in found->path, while none rules it out. */
static void gather(const struct kustomize_projection *self,
		   const struct caller *caller, struct path_decls *found)
{
	const char *path = found->path;
	g_autofree char *parent = path_parent(path);

	plan_table_visit(self->plans, caller, path, SCOPE_AT, admit, found);
	if (found->wanted && !found->refusal)
		plan_table_visit(self->plans, caller, path, SCOPE_BELOW, admit,
				 found);
	if (found->wanted && !found->refusal)
		plan_table_visit(self->plans, caller, parent, SCOPE_AT, admit,
				 found);
}

struct slot *kustomize_projection_chart(const struct kustomize_projection *self,
					const struct caller *caller,
					const char *path)
{
	g_autoptr(GPtrArray) current_plans = current_plans_new();
	struct path_decls found = { path, .current_plans = current_plans };

	if (!plan_table_declares_at(self->plans, path))
		return NULL;
	gather(self, caller, &found);

	g_autofree char *refusal = found.refusal;
	if (!found.wanted || (refusal && !has_strict_decl(self, &found)))
		return NULL;
	if (refusal)
		return chart_slot_get_refusal(self->slots, path,
					      caller->project, PLAN_KUSTOMIZE,
					      refusal);
	if (!found.decl || (pulls_may_write(self->pulls, caller->project,
					    found.owner->directory, path) &&
			    !is_strict(self, found.decl)))
		return NULL;
	return chart_slot_get(self->slots, path, caller->project,
			      found.owner->plan, found.decl);
}

/* Whether the chart's path shows something: the chart, or else a refusal. */
static bool is_projected(const struct kustomize_projection *self,
			 const struct chart_decl *decl)
{
	return decl->request || is_strict(self, decl);
}

/* What the visitors below work on. */
struct search {
	const struct kustomize_projection *self;
	const char *project;
	const char *path;
	GPtrArray *found; /* paths */
	bool success;
};

static bool is_backing_off(const struct search *search,
			   const struct current_plan *current,
			   const struct chart_decl *decl, const char *declared)
{
	g_autofree char *path =
		declared ? path_child(current->root, declared) : NULL;

	return path &&
	       chart_slot_peek(search->self->slots, path, search->project,
			       decl) == SLOT_BACKING_OFF;
}

static bool lies_below(const struct current_plan *current, const char *declared,
		       const char *directory)
{
	const char *inside = current_plan_locate(current, directory);

	return declared && strcmp(inside, declared) != 0 &&
	       path_contains(inside, declared);
}

static bool find_way(struct current_plan *current, bool removed, void *data)
{
	struct search *search = data;
	const GPtrArray *decls = current->plan->decls;

	for (unsigned i = 0; i < decls->len && !removed; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		if (lies_below(current, decl->path, search->path) &&
		    is_projected(search->self, decl) &&
		    !is_backing_off(search, current, decl, decl->path) &&
		    !is_backing_off(search, current, decl, decl->alias))
			search->success = true;
	}
	/* The rest were opened earlier, and so before the deletion too. */
	return !search->success && !removed;
}

bool kustomize_projection_leads_on(const struct kustomize_projection *self,
				   const struct caller *caller,
				   const char *path)
{
	struct search search = { self, caller->project, .path = path };

	plan_table_visit(self->plans, caller, path, SCOPE_BELOW, find_way,
			 &search);
	return search.success;
}

static void add_if_below(struct search *search,
			 const struct current_plan *current,
			 const char *declared)
{
	if (lies_below(current, declared, search->path))
		g_ptr_array_add(search->found,
				path_child(current->root, declared));
}

static bool find_declared(struct current_plan *current, bool removed,
			  void *data)
{
	const GPtrArray *decls = current->plan->decls;

	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		add_if_below(data, current, decl->path);
		add_if_below(data, current, decl->alias);
	}
	return !removed;
}

void kustomize_projection_note_missing(const struct kustomize_projection *self,
				       const struct caller *caller,
				       const char *path)
{
	g_autoptr(GPtrArray) charts = g_ptr_array_new_with_free_func(g_free);
	struct search search = { self, caller->project, path, .found = charts };

	plan_table_visit(self->plans, caller, path, SCOPE_BELOW, find_declared,
			 &search);
	for (unsigned i = 0; i < charts->len; i++)
		pulls_begin(self->pulls, caller->process, caller->project,
			    charts->pdata[i]);
	if (charts->len == 0 || plan_table_declares_at(self->plans, path))
		pulls_begin(self->pulls, caller->process, caller->project,
			    path);
}

static void add_if_served(struct search *search,
			  const struct current_plan *current,
			  const struct chart_decl *decl, const char *declared)
{
	if (!lies_below(current, declared, search->path))
		return;

	g_autofree char *path = path_child(current->root, declared);
	if (chart_slot_peek(search->self->slots, path, search->project, decl) ==
	    SLOT_READ)
		g_ptr_array_add(search->found, g_steal_pointer(&path));
}

static bool find_served(struct current_plan *current, bool removed, void *data)
{
	const GPtrArray *decls = current->plan->decls;

	for (unsigned i = 0; i < decls->len && !removed; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		add_if_served(data, current, decl, decl->path);
		add_if_served(data, current, decl, decl->alias);
	}
	return true;
}

void kustomize_projection_list(const struct kustomize_projection *self,
			       const struct caller *caller, const char *path,
			       uint64_t node, struct dirents *out)
{
	g_autoptr(GPtrArray) served = g_ptr_array_new_with_free_func(g_free);
	struct search search = { self, caller->project, path, .found = served };

	plan_table_visit(self->plans, caller, path, SCOPE_BELOW, find_served,
			 &search);
	for (unsigned i = 0; i < served->len; i++) {
		const char *chart = served->pdata[i];
		g_autoptr(slot_t) slot =
			kustomize_projection_chart(self, caller, chart);
		if (!slot || !blind_builds_allow(self->blind, caller, chart))
			continue;

		/* A walk that goes on into it must cause no request. */
		slot_keep(slot, caller_reader(caller));

		const char *rest = chart + strlen(path) + 1;
		g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
		uint64_t generation =
			strchr(rest, '/')
				? 0
				: slot_generation(slot, caller_reader(caller));
		dirents_add(out, name, S_IFDIR,
			    projected_inode(node, name, generation));
	}
}

/* The kustomizations of one build, as they are found. */
struct build {
	const struct kustomize_projection *self;
	const struct caller *caller;
	const char *path;
	bool flat; /* its kustomize is older than 5.3 */
	GPtrArray *directories;
};

static void include(struct build *build, const char *directory)
{
	if (build->directories->len < MAX_PREFETCHED_DIRS &&
	    !g_ptr_array_find_with_equal_func(build->directories, directory,
					      g_str_equal, NULL))
		g_ptr_array_add(build->directories, g_strdup(directory));
}

static bool find_asker(struct current_plan *current, bool removed G_GNUC_UNUSED,
		       void *data)
{
	struct build *build = data;
	const struct chart_decl *decl = current_plan_find(current, build->path);
	if (!decl)
		return true;

	const char *inside = current_plan_locate(current, build->path);
	build->flat = g_strcmp0(decl->path, inside) != 0;
	include(build, current->directory);
	return false;
}

static void include_overlays(struct build *build)
{
	for (unsigned i = 0; i < build->directories->len; i++) {
		g_autoptr(GPtrArray) overlays =
			plan_table_overlays(build->self->plans, build->caller,
					    build->directories->pdata[i]);

		for (unsigned j = 0; j < overlays->len; j++)
			include(build, overlays->pdata[j]);
	}
}

static void prefetch_decl(const struct build *build,
			  const struct current_plan *current,
			  const struct chart_decl *decl)
{
	const char *declared =
		build->flat && decl->alias ? decl->alias : decl->path;
	if (!decl->request || !declared)
		return;

	g_autofree char *path = path_child(current->root, declared);
	if (strcmp(path, build->path) == 0 ||
	    worktree_root_has(build->self->mount, path))
		return;

	g_autoptr(slot_t) slot =
		kustomize_projection_chart(build->self, build->caller, path);
	if (slot && !renders_add_reader(build->self->renders, build->caller,
					NULL, slot))
		slot_fetch(slot);
}

static void prefetch_dir(struct build *build, const char *directory)
{
	g_autoptr(current_plan_t) current = plan_table_get(
		build->self->plans, build->caller, PLAN_KUSTOMIZE, directory);
	if (!current)
		return;

	const struct plan *plan = current->plan;
	for (unsigned i = 0; i < plan->decls->len; i++)
		prefetch_decl(build, current, plan->decls->pdata[i]);
	for (char **base = plan->bases; *base; base++) {
		g_autofree char *path = path_child(current->root, *base);

		include(build, path);
	}
}

void kustomize_projection_prefetch(const struct kustomize_projection *self,
				   const struct caller *caller,
				   const char *path)
{
	g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
	struct build build = { self, caller, path, .directories = found };

	plan_table_visit(self->plans, caller, path, SCOPE_AT, find_asker,
			 &build);
	include_overlays(&build);
	for (unsigned i = 0; i < found->len; i++)
		prefetch_dir(&build, found->pdata[i]);
}

/* Whether the plan serves every chart that kustomize would otherwise pull. */
static bool is_complete(const struct current_plan *current)
{
	bool complete = current && !current->plan->refusal;

	for (unsigned i = 0; complete && i < current->plan->decls->len; i++) {
		const struct chart_decl *decl = current->plan->decls->pdata[i];

		complete = decl->request || !decl->repository;
	}
	return complete;
}

void kustomize_projection_start_build(const struct kustomize_projection *self,
				      const struct caller *caller,
				      const char *directory, uint64_t starter)
{
	g_autoptr(current_plan_t) current =
		plan_table_get(self->plans, caller, PLAN_KUSTOMIZE, directory);

	if (caller->process || !is_complete(current))
		pulls_watch(self->pulls, caller->process);
	for (unsigned i = 0; current && i < current->plan->decls->len; i++) {
		const struct chart_decl *decl = current->plan->decls->pdata[i];
		if (!decl->path || !is_projected(self, decl))
			continue;

		g_autofree char *path = path_child(current->root, decl->path);
		g_autofree char *alias =
			decl->alias ? path_child(current->root, decl->alias)
				    : NULL;
		/* The load of a real chart would go unseen, and never end. */
		if (!worktree_root_has(self->mount, path))
			blind_builds_start(self->blind, path, alias, starter);
	}
}
