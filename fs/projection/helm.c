#include "fs/projection/helm.h"

#include "base/guard.h"
#include "base/path.h"
#include "fetch/protocol/snapshot.h"
#include "fs/projection/local_subcharts.h"

#include <string.h>

#define PROBE_TIME (5 * G_TIME_SPAN_SECOND)

/* How far one process has got in loading one chart. */
struct reading {
	pid_t process;
	uid_t uid;
	int64_t probed; /* or 0 */
	int64_t touched;
	/* When the process was last seen to load this as part of another chart.
	 */
	int64_t enclosed;

	/* Both NULL until it has been shown a charts/. */
	struct declaration *declaration;
	struct binding *binding;
	bool loading;
	GPtrArray *deleted; /* names; any withdraws the rest from listings */
};

struct packed {
	const struct filesystem_options *mount;
	struct sites *sites;
	struct bindings *bindings;

	GMutex lock;	    /* guards charts and every reading */
	GHashTable *charts; /* to a GPtrArray of readings, the latest last */
};

static void reading_free(void *data)
{
	struct reading *reading = data;

	g_clear_pointer(&reading->declaration, declaration_unref);
	g_clear_pointer(&reading->binding, binding_unref);
	g_ptr_array_unref(reading->deleted);
	g_free(reading);
}

struct packed *packed_new(const struct filesystem_options *mount,
			  struct sites *sites, struct bindings *bindings)
{
	struct packed *packed = g_new0(struct packed, 1);

	packed->mount = mount;
	packed->sites = sites;
	packed->bindings = bindings;
	g_mutex_init(&packed->lock);
	packed->charts =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
				      (GDestroyNotify)g_ptr_array_unref);
	return packed;
}

void packed_free(struct packed *packed)
{
	g_hash_table_unref(packed->charts);
	g_mutex_clear(&packed->lock);
	g_free(packed);
}

static bool is_own(const struct reading *reading, const struct caller *caller)
{
	return reading->process == caller->process &&
	       reading->uid == caller->uid;
}

/* The caller's latest reading of chart, or NULL. */
static struct reading *find_locked(struct packed *packed,
				   const struct caller *caller,
				   const char *chart)
{
	const GPtrArray *readings = g_hash_table_lookup(packed->charts, chart);

	for (unsigned i = readings ? readings->len : 0; i-- > 0;)
		if (is_own(readings->pdata[i], caller))
			return readings->pdata[i];
	return NULL;
}

static struct reading *add_locked(struct packed *packed,
				  const struct caller *caller,
				  const char *chart)
{
	GPtrArray *readings = g_hash_table_lookup(packed->charts, chart);
	if (!readings) {
		readings = g_ptr_array_new_with_free_func(reading_free);
		g_hash_table_insert(packed->charts, g_strdup(chart), readings);
	}

	struct reading *reading = g_new0(struct reading, 1);
	reading->process = caller->process;
	reading->uid = caller->uid;
	reading->touched = g_get_monotonic_time();
	reading->deleted = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(readings, reading);
	return reading;
}

static struct reading *get_locked(struct packed *packed,
				  const struct caller *caller,
				  const char *chart)
{
	return find_locked(packed, caller, chart)
		       ?: add_locked(packed, caller, chart);
}

void packed_probe(struct packed *packed, const struct caller *caller,
		  const char *chart)
{
	guard(&packed->lock);
	get_locked(packed, caller, chart)->probed = g_get_monotonic_time();
}

void packed_cancel_probe(struct packed *packed, const char *chart)
{
	guard(&packed->lock);
	const GPtrArray *readings = g_hash_table_lookup(packed->charts, chart);

	for (unsigned i = 0; readings && i < readings->len; i++)
		((struct reading *)readings->pdata[i])->probed = 0;
}

static bool is_probing(const struct reading *reading)
{
	return reading->probed &&
	       g_get_monotonic_time() - reading->probed < PROBE_TIME;
}

static bool is_enclosed(const struct reading *reading)
{
	return reading->enclosed &&
	       g_get_monotonic_time() - reading->enclosed < LEASE_TIME;
}

enum approach {
	APPROACH_OTHER,
	APPROACH_PROBED,
	APPROACH_ENCLOSED,
};

static enum approach approach_of(struct packed *packed,
				 const struct caller *caller, const char *chart)
{
	guard(&packed->lock);
	const struct reading *reading = find_locked(packed, caller, chart);

	if (reading && is_enclosed(reading))
		return APPROACH_ENCLOSED;
	return reading && is_probing(reading) ? APPROACH_PROBED
					      : APPROACH_OTHER;
}

/* Helm takes a chart's parts as they are, and so must find real files alone. */
static void enclose_parts(struct packed *packed, const struct caller *caller,
			  const char *chart,
			  const struct declaration *declaration)
{
	g_auto(territory_t) territory =
		territory_open(packed->mount, caller, chart);
	g_autoptr(GPtrArray) parts =
		parts_find(&territory, declaration ? declaration->plan : NULL);

	guard(&packed->lock);
	for (unsigned i = 0; i < parts->len; i++) {
		struct reading *reading =
			get_locked(packed, caller, parts->pdata[i]);

		reading->enclosed = reading->touched = g_get_monotonic_time();
	}
}

static struct binding *bind_chart(struct packed *packed,
				  const struct declaration *declaration)
{
	g_autofree char *path =
		path_child(declaration->directory, CHARTS_NAME "/");

	if (declaration->plan->refusal)
		return NULL;
	return bindings_get(packed->bindings, path, declaration->plan, NULL);
}

bool packed_list_chart(struct packed *packed, const struct caller *caller,
		       const char *chart)
{
	enum approach approach = approach_of(packed, caller, chart);
	if (approach == APPROACH_ENCLOSED)
		enclose_parts(packed, caller, chart, NULL);
	if (approach != APPROACH_PROBED)
		return false;

	sites_doubt(packed->sites);
	g_autoptr(declaration_t) declaration =
		sites_declare(packed->sites, caller, PLAN_HELM, chart);
	g_autoptr(binding_t) binding =
		declaration ? bind_chart(packed, declaration) : NULL;

	enclose_parts(packed, caller, chart, declaration);
	guard(&packed->lock);
	/* The names of an earlier listing stay resolvable. */
	struct reading *reading = get_locked(packed, caller, chart);
	if (reading->binding &&
	    (reading->binding != binding || reading->deleted->len > 0)) {
		int64_t probed = reading->probed;

		reading = add_locked(packed, caller, chart);
		reading->probed = probed;
	}
	if (!binding)
		return false;

	g_clear_pointer(&reading->declaration, declaration_unref);
	g_clear_pointer(&reading->binding, binding_unref);
	reading->declaration = g_steal_pointer(&declaration);
	reading->binding = g_steal_pointer(&binding);
	reading->touched = g_get_monotonic_time();
	return true;
}

/* With begin, Chart.yaml is being opened. */
static struct binding *loading(struct packed *packed,
			       const struct caller *caller, const char *chart,
			       bool begin)
{
	guard(&packed->lock);
	struct reading *reading = find_locked(packed, caller, chart);

	if (!reading || !reading->binding || reading->deleted->len > 0 ||
	    is_enclosed(reading))
		return NULL;
	/* Callers that cannot be told apart must not keep a reading alive. */
	if (begin && (caller->process || is_probing(reading))) {
		reading->loading = true;
		reading->touched = g_get_monotonic_time();
	} else if (begin || !reading->loading) {
		return NULL;
	}
	return binding_ref(reading->binding);
}

void packed_load(struct packed *packed, const struct caller *caller,
		 const char *chart)
{
	g_autoptr(binding_t) binding = loading(packed, caller, chart, true);

	if (binding && !binding_lease(binding, caller->process))
		binding_fetch(binding);
}

struct binding *packed_loading(struct packed *packed,
			       const struct caller *caller, const char *chart)
{
	return loading(packed, caller, chart, false);
}

/* Unlike a site's check, this never waits for the worker. */
static bool is_current(struct packed *packed, const struct caller *caller,
		       const struct declaration *declaration)
{
	g_auto(territory_t) territory =
		territory_open(packed->mount, caller, declaration->directory);

	return territory.tree.fd >= 0 &&
	       snapshot_is_current(declaration->plan->snapshot,
				   &territory.tree);
}

/* What is needed of a reading once the lock has been dropped. */
struct excerpt {
	struct declaration *declaration;
	struct binding *binding;
};

static void excerpt_clear(struct excerpt *excerpt)
{
	g_clear_pointer(&excerpt->declaration, declaration_unref);
	g_clear_pointer(&excerpt->binding, binding_unref);
}

#define autoexcerpt __attribute__((cleanup(excerpt_clear))) struct excerpt

static bool hides(const struct reading *reading, const char *name)
{
	if (!name)
		return reading->deleted->len > 0;
	return g_ptr_array_find_with_equal_func(reading->deleted, name,
						g_str_equal, NULL);
}

/*
 * The latest load of chart by the caller, or with anybody by its user, unless
 * that hides name. A name of NULL stands for the listing.
 */
static struct excerpt latest(struct packed *packed, const struct caller *caller,
			     const char *chart, bool anybody, const char *name)
{
	guard(&packed->lock);
	const GPtrArray *readings = g_hash_table_lookup(packed->charts, chart);

	for (unsigned i = readings ? readings->len : 0; i-- > 0;) {
		const struct reading *reading = readings->pdata[i];

		if (!reading->loading || reading->uid != caller->uid ||
		    (!anybody && !is_own(reading, caller)))
			continue;
		if (hides(reading, name))
			break;
		return (struct excerpt){ declaration_ref(reading->declaration),
					 binding_ref(reading->binding) };
	}
	return (struct excerpt){ 0 };
}

struct binding *packed_listed(struct packed *packed,
			      const struct caller *caller, const char *chart,
			      bool loader)
{
	autoexcerpt load = latest(packed, caller, chart, !loader, NULL);

	if (!load.binding || binding_has_failed(load.binding) ||
	    !is_current(packed, caller, load.declaration))
		return NULL;
	return g_steal_pointer(&load.binding);
}

GPtrArray *packed_bindings(struct packed *packed, const struct caller *caller,
			   const char *chart, const char *name)
{
	GPtrArray *found =
		g_ptr_array_new_with_free_func((GDestroyNotify)binding_unref);

	g_mutex_lock(&packed->lock);
	const GPtrArray *readings = g_hash_table_lookup(packed->charts, chart);
	for (unsigned i = readings ? readings->len : 0; i-- > 0;) {
		const struct reading *reading = readings->pdata[i];

		if (reading->binding && is_own(reading, caller) &&
		    !hides(reading, name))
			g_ptr_array_add(found, binding_ref(reading->binding));
	}
	g_mutex_unlock(&packed->lock);
	if (found->len > 0)
		return found;

	autoexcerpt load = latest(packed, caller, chart, true, name);
	if (load.binding && !binding_has_failed(load.binding) &&
	    is_current(packed, caller, load.declaration))
		g_ptr_array_add(found, g_steal_pointer(&load.binding));
	return found;
}

void packed_remove(struct packed *packed, const char *chart, const char *name)
{
	guard(&packed->lock);
	const GPtrArray *readings = g_hash_table_lookup(packed->charts, chart);

	for (unsigned i = 0; readings && name && i < readings->len; i++) {
		struct reading *reading = readings->pdata[i];

		if (reading->binding)
			g_ptr_array_add(reading->deleted, g_strdup(name));
	}
	if (!name)
		g_hash_table_remove(packed->charts, chart);
}

static gboolean sweep_chart(void *chart G_GNUC_UNUSED, void *value,
			    void *data G_GNUC_UNUSED)
{
	GPtrArray *readings = value;
	int64_t now = g_get_monotonic_time();
	bool seen_load = false;

	for (unsigned i = readings->len; i-- > 0;) {
		const struct reading *reading = readings->pdata[i];
		/* The latest load is what others find by name. */
		bool needed = (reading->loading && !seen_load) ||
			      process_may_be_running(reading->process);

		seen_load |= reading->loading;
		if (!is_probing(reading) &&
		    (!needed || now - reading->touched > LEASE_TIME))
			g_ptr_array_remove_index(readings, i);
	}
	return readings->len == 0;
}

void packed_sweep(struct packed *packed)
{
	guard(&packed->lock);
	g_hash_table_foreach_remove(packed->charts, sweep_chart, NULL);
}
