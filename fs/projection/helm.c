#include "fs/projection/helm.h"

#include "base/guard.h"
#include "base/path.h"
#include "base/timing.h"
#include "fetch/client/fsuid.h"
#include "fetch/client/snapshot_read.h"
#include "fs/projection/helm_load.h"
#include "fs/projection/local_subcharts.h"

struct helm_projection {
	const struct filesystem_options *mount;
	struct callers *callers;
	struct plan_table *plans;
	struct slots *slots;
	struct renders *renders;

	GMutex lock;	    /* guards charts and every load */
	GHashTable *charts; /* to a GPtrArray of loads, the latest last */
};

struct helm_projection *
helm_projection_new(const struct filesystem_options *mount,
		    struct callers *callers, struct plan_table *plans,
		    struct slots *slots, struct renders *renders)
{
	struct helm_projection *helm = g_new0(struct helm_projection, 1);

	helm->mount = mount;
	helm->callers = callers;
	helm->plans = plans;
	helm->slots = slots;
	helm->renders = renders;
	g_mutex_init(&helm->lock);
	helm->charts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
					     (GDestroyNotify)g_ptr_array_unref);
	return helm;
}

void helm_projection_free(struct helm_projection *helm)
{
	g_hash_table_unref(helm->charts);
	g_mutex_clear(&helm->lock);
	g_free(helm);
}

/* Only such a caller may be shown what the load was shown. */
static bool is_peer(const struct helm_load *load, const struct caller *caller)
{
	return load->uid == caller->uid &&
	       g_str_equal(load->project, caller->project);
}

static bool is_own(const struct helm_load *load, const struct caller *caller)
{
	return load->process == caller->process && is_peer(load, caller);
}

/* The caller's latest load of chart, or NULL. */
static struct helm_load *find_locked(struct helm_projection *helm,
				     const struct caller *caller,
				     const char *chart)
{
	const GPtrArray *loads = g_hash_table_lookup(helm->charts, chart);

	for (unsigned i = loads ? loads->len : 0; i-- > 0;)
		if (is_own(loads->pdata[i], caller))
			return loads->pdata[i];
	return NULL;
}

static struct helm_load *insert_locked(struct helm_projection *helm,
				       struct helm_load *load)
{
	GPtrArray *loads = g_hash_table_lookup(helm->charts, load->chart);

	if (!loads) {
		loads = g_ptr_array_new_with_free_func(helm_load_free);
		g_hash_table_insert(helm->charts, g_strdup(load->chart), loads);
	}
	g_ptr_array_add(loads, load);
	return load;
}

static struct helm_load *get_locked(struct helm_projection *helm,
				    const struct caller *caller,
				    const char *chart)
{
	return find_locked(helm, caller, chart)
		       ?: insert_locked(helm, helm_load_new(caller, chart));
}

static struct probe *probe_at(const struct helm_load *load, unsigned index)
{
	return &g_array_index(load->probes, struct probe, index);
}

static void end_probe(struct helm_load *load, uint64_t reader)
{
	for (unsigned i = 0; i < load->probes->len; i++) {
		if (probe_at(load, i)->reader == reader) {
			g_array_remove_index(load->probes, i);
			return;
		}
	}
}

static bool is_probing(struct helm_load *load)
{
	int64_t now = g_get_monotonic_time();

	while (load->probes->len > 0 && probe_at(load, 0)->expires <= now)
		g_array_remove_index(load->probes, 0);
	return load->probes->len > 0;
}

void helm_projection_probe(struct helm_projection *helm,
			   const struct caller *caller, const char *chart,
			   uint64_t reader)
{
	/* A known helm's probe affects no other caller, so it can last. */
	int64_t lifetime = caller->view == VIEW_HELM ? READER_TIMEOUT
						     : HELM_PROBE_LIFETIME;
	const struct probe probe = { reader,
				     g_get_monotonic_time() + lifetime };

	guard(&helm->lock);
	struct helm_load *load = get_locked(helm, caller, chart);
	/* Helm reads .helmignore a second time in step 3. */
	if (reader)
		end_probe(load, reader);
	g_array_append_val(load->probes, probe);
	helm_load_save(load);
}

void helm_projection_end_probe(struct helm_projection *helm,
			       const struct caller *caller, const char *chart,
			       uint64_t reader)
{
	guard(&helm->lock);
	struct helm_load *load = find_locked(helm, caller, chart);

	if (load) {
		end_probe(load, reader);
		helm_load_save(load);
	}
}

static bool is_subchart(const struct helm_load *load)
{
	return load->as_subchart &&
	       g_get_monotonic_time() - load->as_subchart < READER_TIMEOUT;
}

enum purpose {
	PURPOSE_WALK,
	PURPOSE_LOAD,
	PURPOSE_SUBCHART,
};

/* Why the caller lists the chart. */
static enum purpose purpose_of(struct helm_projection *helm,
			       const struct caller *caller, const char *chart)
{
	guard(&helm->lock);
	struct helm_load *load = find_locked(helm, caller, chart);

	if (load && is_subchart(load))
		return PURPOSE_SUBCHART;
	if (caller->view == VIEW_LISTED || (load && is_probing(load)))
		return PURPOSE_LOAD;
	return PURPOSE_WALK;
}

/* Helm takes a subchart as it is, and so must find only real files there. */
static void mark_subcharts(struct helm_projection *helm,
			   const struct caller *caller, const char *chart,
			   const struct current_plan *current)
{
	/* A helm that packs file:// dependencies has VIEW_REAL, or updates. */
	bool may_pack =
		current && (caller->view != VIEW_HELM || caller->updates);
	g_auto(worktree_root_t) top =
		worktree_root_open(helm->mount, caller, chart);
	g_autoptr(GPtrArray) subcharts =
		local_subcharts_find(&top, may_pack ? current->plan : NULL);

	guard(&helm->lock);
	for (unsigned i = 0; i < subcharts->len; i++) {
		struct helm_load *load =
			get_locked(helm, caller, subcharts->pdata[i]);

		load->as_subchart = load->touched = g_get_monotonic_time();
		helm_load_save(load);
	}
}

/*
 * Why a chart for which nothing is served must not be loaded either, or NULL.
 * Helm would report a missing dependency, and Argo CD would then pull them all.
 */
static const char *why_stop(struct helm_projection *helm,
			    const struct caller *caller, const char *chart,
			    const struct plan *plan)
{
	if (!plan)
		return worktree_root_may_be_strict(helm->mount, caller, chart)
			       ? "the worker cannot read the manifests"
			       : NULL;
	if (plan->lock_fault)
		return plan->lock_fault;

	g_autoptr(config_t) config = engine_config(helm->mount->engine);
	if (plan->enclosed || !plan_is_strict(plan, config) ||
	    !plan_lacks_dependency(plan))
		return NULL;
	return plan->refusal ?: "helm's repositories.yaml cannot be read";
}

/* is_unsure says that helm may mean other repositories than the plan has. */
static struct slot *slot_of(struct helm_projection *helm,
			    const struct caller *caller, const char *chart,
			    struct plan *plan, bool is_unsure)
{
	g_autofree char *path = path_child(chart, CHARTS_NAME "/");
	if (plan && !plan->refusal && !plan->lock_fault && !is_unsure)
		return chart_slot_get(helm->slots, path, caller->project, plan,
				      NULL);

	const char *reason = why_stop(helm, caller, chart, plan);
	return reason ? chart_slot_get_refusal(helm->slots, path,
					       caller->project, PLAN_HELM,
					       reason)
		      : NULL;
}

/* Records what a listing of the chart has shown. slot may be NULL. */
static void note_listing(struct helm_projection *helm,
			 const struct caller *caller, const char *chart,
			 struct current_plan *current, struct slot *slot,
			 char **repositories)
{
	guard(&helm->lock);
	struct helm_load *load = get_locked(helm, caller, chart);

	/* The names of an earlier listing stay resolvable. */
	if (load->slot && (load->slot != slot || load->deleted->len > 0)) {
		GArray *probes = load->probes;

		load = insert_locked(helm, helm_load_new(caller, chart));
		g_array_append_vals(load->probes, probes->data, probes->len);
		helm_load_save(load);
	}
	if (!slot)
		return;

	g_clear_pointer(&load->current, current_plan_unref);
	g_clear_pointer(&load->slot, slot_unref);
	load->current = current ? current_plan_ref(current) : NULL;
	load->slot = slot_ref(slot);
	g_strfreev(load->repositories);
	load->repositories = g_strdupv(repositories);
	load->touched = g_get_monotonic_time();
	helm_load_save(load);
}

enum chart_listing helm_projection_list_chart(struct helm_projection *helm,
					      const struct caller *caller,
					      const char *chart)
{
	enum purpose purpose = purpose_of(helm, caller, chart);
	if (purpose == PURPOSE_SUBCHART)
		mark_subcharts(helm, caller, chart, NULL);
	if (purpose != PURPOSE_LOAD)
		return LISTING_REAL;

	plan_table_invalidate(helm->plans);
	g_autoptr(current_plan_t) current =
		plan_table_get(helm->plans, caller, PLAN_HELM, chart);

	/* "@name" means what this caller has given to "helm repo add". */
	g_auto(GStrv) repositories = NULL;
	if (current && current->plan->names_repositories &&
	    !callers_helm_repositories(helm->callers, caller, &repositories))
		return LISTING_UNDECIDED;
	/* A project's own Secret may name a repository too. */
	bool needs_own_plan =
		repositories && (*repositories || *caller->project);
	if (needs_own_plan) {
		current_plan_unref(current);
		current = plan_table_plan_privately(helm->plans, caller, chart,
						    repositories);
	}

	/* The config's URL for a name may not be the one that it would use. */
	bool is_unsure = current && current->plan->names_repositories &&
			 !repositories && caller->view != VIEW_BLIND;
	g_autoptr(slot_t) slot = slot_of(
		helm, caller, chart, current ? current->plan : NULL, is_unsure);
	mark_subcharts(helm, caller, chart, current);
	note_listing(helm, caller, chart, current, slot,
		     needs_own_plan ? repositories : NULL);
	return slot ? LISTING_WITH_CHARTS : LISTING_REAL;
}

static struct slot *note_load(struct helm_projection *helm,
			      const struct caller *caller, const char *chart)
{
	guard(&helm->lock);
	struct helm_load *load = find_locked(helm, caller, chart);

	if (!load || !load->slot || load->deleted->len > 0 || is_subchart(load))
		return NULL;
	end_probe(load, 0);
	load->listed = true;
	helm_load_save(load);
	return slot_ref(load->slot);
}

/* Argo CD does not tell helm the commit, but it has checked that out. */
static char *identify_source(struct helm_projection *helm,
			     const struct caller *caller, const char *chart)
{
	if (!caller->build.is_render || caller->build.names_commit)
		return NULL;

	g_auto(worktree_root_t) top =
		worktree_root_open(helm->mount, caller, chart);
	g_auto(fsuid_t) as_caller = fsuid_read_as(caller->uid, caller->gid);
	g_autofree char *head = top.tree.fd < 0 || as_caller.failed
					? NULL
					: worktree_read_head(&top.tree);
	return head ? g_strconcat(head, top.directory, NULL) : NULL;
}

struct slot *helm_projection_load(struct helm_projection *helm,
				  const struct caller *caller,
				  const char *chart)
{
	struct slot *slot = note_load(helm, caller, chart);
	g_autofree char *source =
		slot ? identify_source(helm, caller, chart) : NULL;

	if (slot && !renders_add_reader(helm->renders, caller, source, slot))
		slot_fetch(slot);
	return slot;
}

/* Unlike plan_table_get(), this never waits for the worker. */
static bool is_current(struct helm_projection *helm,
		       const struct caller *caller,
		       const struct current_plan *current)
{
	if (!current)
		return false;

	g_auto(worktree_root_t) top =
		worktree_root_open(helm->mount, caller, current->directory);
	return top.tree.fd >= 0 &&
	       snapshot_is_current(current->plan->snapshot, &top.tree);
}

/* What is needed of a load once the lock has been dropped. */
struct excerpt {
	struct current_plan *current;
	struct slot *slot;
};

static void excerpt_clear(struct excerpt *excerpt)
{
	g_clear_pointer(&excerpt->current, current_plan_unref);
	g_clear_pointer(&excerpt->slot, slot_unref);
}

#define autoexcerpt __attribute__((cleanup(excerpt_clear))) struct excerpt

static bool is_private(const struct helm_load *load)
{
	return load->repositories && *load->repositories;
}

static bool hides(const struct helm_load *load, const char *name)
{
	if (!name)
		return load->deleted->len > 0;
	return g_ptr_array_find_with_equal_func(load->deleted, name,
						g_str_equal, NULL);
}

/*
 * The latest load of chart by the caller, or with anybody by a peer, unless
 * that hides name. A name of NULL stands for the listing.
 */
static struct excerpt latest(struct helm_projection *helm,
			     const struct caller *caller, const char *chart,
			     bool anybody, const char *name)
{
	guard(&helm->lock);
	const GPtrArray *loads = g_hash_table_lookup(helm->charts, chart);

	for (unsigned i = loads ? loads->len : 0; i-- > 0;) {
		const struct helm_load *load = loads->pdata[i];

		if (!load->listed || !is_peer(load, caller) ||
		    (!is_own(load, caller) && (!anybody || is_private(load))))
			continue;
		if (hides(load, name))
			break;
		return (struct excerpt){
			load->current ? current_plan_ref(load->current) : NULL,
			slot_ref(load->slot)
		};
	}
	return (struct excerpt){ 0 };
}

struct slot *helm_projection_listed(struct helm_projection *helm,
				    const struct caller *caller,
				    const char *chart, bool loader)
{
	autoexcerpt load = latest(helm, caller, chart, !loader, NULL);

	if (!load.slot || slot_failure(load.slot))
		return NULL;
	return (loader && chart_slot_is_refusal(load.slot)) ||
			       is_current(helm, caller, load.current)
		       ? g_steal_pointer(&load.slot)
		       : NULL;
}

GPtrArray *helm_projection_slots(struct helm_projection *helm,
				 const struct caller *caller, const char *chart,
				 const char *name)
{
	GPtrArray *found =
		g_ptr_array_new_with_free_func((GDestroyNotify)slot_unref);

	g_mutex_lock(&helm->lock);
	const GPtrArray *loads = g_hash_table_lookup(helm->charts, chart);
	for (unsigned i = loads ? loads->len : 0; i-- > 0;) {
		const struct helm_load *load = loads->pdata[i];

		if (load->slot && is_own(load, caller) && !hides(load, name))
			g_ptr_array_add(found, slot_ref(load->slot));
	}
	g_mutex_unlock(&helm->lock);
	if (found->len > 0)
		return found;

	autoexcerpt load = latest(helm, caller, chart, true, name);
	if (load.slot && !slot_failure(load.slot) &&
	    is_current(helm, caller, load.current))
		g_ptr_array_add(found, g_steal_pointer(&load.slot));
	return found;
}

void helm_projection_remove(struct helm_projection *helm, const char *chart,
			    const char *name)
{
	guard(&helm->lock);
	const GPtrArray *loads = g_hash_table_lookup(helm->charts, chart);

	for (unsigned i = 0; loads && name && i < loads->len; i++) {
		struct helm_load *load = loads->pdata[i];

		if (load->slot) {
			g_ptr_array_add(load->deleted, g_strdup(name));
			helm_load_save(load);
		}
	}
	if (!name)
		g_hash_table_remove(helm->charts, chart);
}

/* The plan that the load's slot was chosen by, unless that has changed. */
static struct current_plan *plan_again(struct helm_projection *helm,
				       const struct helm_load *load)
{
	struct caller caller = { .uid = load->uid, .gid = load->gid };
	g_strlcpy(caller.project, load->project, sizeof(caller.project));

	g_autoptr(current_plan_t) current =
		load->repositories
			? plan_table_plan_privately(helm->plans, &caller,
						    load->chart,
						    load->repositories)
			: plan_table_get(helm->plans, &caller, PLAN_HELM,
					 load->chart);
	return current && chart_slot_has_plan(load->slot, current->plan)
		       ? g_steal_pointer(&current)
		       : NULL;
}

void helm_projection_restore(struct helm_projection *helm, int64_t since)
{
	g_autoptr(GPtrArray) records = records_take(RECORD_HELM_LOAD);
	g_autoptr(GPtrArray) loads = g_ptr_array_new();

	for (unsigned i = 0; i < records->len; i++) {
		struct helm_load *load =
			helm_load_restore(records->pdata[i], helm->slots);

		load->current = load->slot ? plan_again(helm, load) : NULL;
		g_ptr_array_add(loads, load);
	}

	int64_t delay = g_get_monotonic_time() - since;
	guard(&helm->lock);
	for (unsigned i = 0; i < loads->len; i++) {
		struct helm_load *load = insert_locked(helm, loads->pdata[i]);

		for (unsigned j = 0; j < load->probes->len; j++)
			probe_at(load, j)->expires += delay;
	}
}

/* Of each project's loads, the latest is what others find by name. */
static bool is_latest_listed(const GPtrArray *loads, unsigned index)
{
	const struct helm_load *load = loads->pdata[index];

	for (unsigned i = index + 1; load->listed && i < loads->len; i++) {
		const struct helm_load *later = loads->pdata[i];

		if (later->listed && g_str_equal(later->project, load->project))
			return false;
	}
	return load->listed;
}

static gboolean sweep_chart(void *chart G_GNUC_UNUSED, void *value,
			    void *data G_GNUC_UNUSED)
{
	GPtrArray *loads = value;
	int64_t now = g_get_monotonic_time();

	for (unsigned i = loads->len; i-- > 0;) {
		struct helm_load *load = loads->pdata[i];
		bool running = process_may_be_running(load->process);
		bool needed = running || is_latest_listed(loads, i);

		if (!(running && is_probing(load)) &&
		    (!needed || now - load->touched > READER_TIMEOUT))
			g_ptr_array_remove_index(loads, i);
	}
	return loads->len == 0;
}

void helm_projection_sweep(struct helm_projection *helm)
{
	guard(&helm->lock);
	g_hash_table_foreach_remove(helm->charts, sweep_chart, NULL);
}
