#include "fs/inode/pending_fetch.h"

#include "base/log.h"

#include <stdatomic.h>

struct part {
	struct pending_fetch *pending;
	unsigned index;
};

struct pending_fetch {
	struct parking *parking;
	struct plan *plan;
	const struct chart_decl *decl;
	struct latch latch;
	pending_fetch_callback *done;
	void *data;

	/* One for each claim. The engine's thread fills in the charts. */
	struct part *parts;
	struct chart **charts;
	atomic_uint pending;
	atomic_bool finished;
};

struct pending_fetch *pending_fetch_new(struct parking *parking,
					struct plan *plan,
					const struct chart_decl *decl)
{
	struct pending_fetch *pending =
		g_atomic_rc_box_new0(struct pending_fetch);

	pending->parking = parking;
	pending->plan = plan_ref(plan);
	pending->decl = decl;
	pending->parts = g_new0(struct part, plan->decls->len);
	pending->charts = g_new0(struct chart *, plan->decls->len);
	return pending;
}

struct pending_fetch *pending_fetch_ref(struct pending_fetch *pending)
{
	return g_atomic_rc_box_acquire(pending);
}

static void pending_fetch_clear(void *data)
{
	struct pending_fetch *pending = data;

	for (unsigned i = 0; i < pending->plan->decls->len; i++)
		chart_unref(pending->charts[i]);
	g_free(pending->charts);
	g_free(pending->parts);
	plan_unref(pending->plan);
}

void pending_fetch_unref(struct pending_fetch *pending)
{
	g_atomic_rc_box_release_full(pending, pending_fetch_clear);
}

struct latch *pending_fetch_latch(struct pending_fetch *pending)
{
	return &pending->latch;
}

static void finish(struct pending_fetch *pending, GPtrArray *charts,
		   const GError *error)
{
	if (atomic_exchange(&pending->finished, true))
		return;
	pending->done(charts, error, pending->data);
	parking_open(pending->parking, &pending->latch);
}

static GPtrArray *assemble(const struct pending_fetch *pending, GError **error)
{
	if (!pending->decl)
		return plan_archives(pending->plan, pending->charts, error);

	unsigned index = 0;
	g_ptr_array_find(pending->plan->decls, pending->decl, &index);
	struct chart *chart = pending->charts[index];
	if (!chart_decl_accepts(pending->decl, chart, error))
		return NULL;

	GPtrArray *charts =
		g_ptr_array_new_with_free_func((GDestroyNotify)chart_unref);
	g_ptr_array_add(charts, chart_ref(chart));
	return charts;
}

/* Consumes a reference. */
static void count_down(struct pending_fetch *pending)
{
	if (--pending->pending == 0 && !pending->finished) {
		g_autoptr(GError) error = NULL;
		g_autoptr(GPtrArray) charts = assemble(pending, &error);

		if (!charts)
			log_warning("not serving a chart: %s", error->message);
		finish(pending, charts, error);
	}
	pending_fetch_unref(pending);
}

static void take(const struct fetched *result, void *data)
{
	const struct part *part = data;

	/* It is all or nothing, so the first failure ends the wait. */
	if (result->chart)
		part->pending->charts[part->index] = chart_ref(result->chart);
	else
		finish(part->pending, NULL, result->error);
	count_down(part->pending);
}

void pending_fetch_start(struct pending_fetch *pending, struct engine *engine,
			 pending_fetch_callback *done, void *data)
{
	const GPtrArray *decls = pending->plan->decls;

	pending->done = done;
	pending->data = data;
	pending->pending = 1;
	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		if (!decl->request || (pending->decl && pending->decl != decl))
			continue;
		pending->parts[i] =
			(struct part){ pending_fetch_ref(pending), i };
		pending->pending++;
		engine_fetch(engine, decl->request, take, &pending->parts[i]);
	}
	count_down(pending_fetch_ref(pending));
}
