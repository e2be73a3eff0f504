#include "fs/inode/pending_fetch.h"

#include "base/log.h"

#include <stdatomic.h>

struct part {
	struct delivery *delivery;
	unsigned index;
};

struct delivery {
	struct parking *parking;
	struct plan *plan;
	const struct claim *claim;
	struct latch latch;
	delivery_callback *done;
	void *data;

	/* One for each claim. The engine's thread fills in the charts. */
	struct part *parts;
	struct chart **charts;
	atomic_uint pending;
	atomic_bool finished;
};

struct delivery *delivery_new(struct parking *parking, struct plan *plan,
			      const struct claim *claim)
{
	struct delivery *delivery = g_atomic_rc_box_new0(struct delivery);

	delivery->parking = parking;
	delivery->plan = plan_ref(plan);
	delivery->claim = claim;
	delivery->parts = g_new0(struct part, plan->claims->len);
	delivery->charts = g_new0(struct chart *, plan->claims->len);
	return delivery;
}

struct delivery *delivery_ref(struct delivery *delivery)
{
	return g_atomic_rc_box_acquire(delivery);
}

static void delivery_clear(void *data)
{
	struct delivery *delivery = data;

	for (unsigned i = 0; i < delivery->plan->claims->len; i++)
		chart_unref(delivery->charts[i]);
	g_free(delivery->charts);
	g_free(delivery->parts);
	plan_unref(delivery->plan);
}

void delivery_unref(struct delivery *delivery)
{
	g_atomic_rc_box_release_full(delivery, delivery_clear);
}

struct latch *delivery_latch(struct delivery *delivery)
{
	return &delivery->latch;
}

static void finish(struct delivery *delivery, GPtrArray *charts,
		   const GError *error)
{
	if (atomic_exchange(&delivery->finished, true))
		return;
	delivery->done(charts, error, delivery->data);
	parking_open(delivery->parking, &delivery->latch);
}

static GPtrArray *assemble(const struct delivery *delivery, GError **error)
{
	if (!delivery->claim)
		return plan_archives(delivery->plan, delivery->charts, error);

	unsigned index = 0;
	g_ptr_array_find(delivery->plan->claims, delivery->claim, &index);
	struct chart *chart = delivery->charts[index];
	if (!claim_accepts(delivery->claim, chart, error))
		return NULL;

	GPtrArray *charts =
		g_ptr_array_new_with_free_func((GDestroyNotify)chart_unref);
	g_ptr_array_add(charts, chart_ref(chart));
	return charts;
}

/* Consumes a reference. */
static void count_down(struct delivery *delivery)
{
	if (--delivery->pending == 0 && !delivery->finished) {
		g_autoptr(GError) error = NULL;
		g_autoptr(GPtrArray) charts = assemble(delivery, &error);

		if (!charts)
			log_warning("not serving a chart: %s", error->message);
		finish(delivery, charts, error);
	}
	delivery_unref(delivery);
}

static void take(const struct fetched *result, void *data)
{
	const struct part *part = data;

	/* It is all or nothing, so the first failure ends the wait. */
	if (result->chart)
		part->delivery->charts[part->index] = chart_ref(result->chart);
	else
		finish(part->delivery, NULL, result->error);
	count_down(part->delivery);
}

void delivery_start(struct delivery *delivery, struct engine *engine,
		    delivery_callback *done, void *data)
{
	const GPtrArray *claims = delivery->plan->claims;

	delivery->done = done;
	delivery->data = data;
	delivery->pending = 1;
	for (unsigned i = 0; i < claims->len; i++) {
		const struct claim *claim = claims->pdata[i];

		if (!claim->request ||
		    (delivery->claim && delivery->claim != claim))
			continue;
		delivery->parts[i] = (struct part){ delivery_ref(delivery), i };
		delivery->pending++;
		engine_fetch(engine, claim->request, take, &delivery->parts[i]);
	}
	count_down(delivery_ref(delivery));
}
