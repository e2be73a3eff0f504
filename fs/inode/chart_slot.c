#include "fs/inode/chart_slot.h"

#include "base/error.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/protocol/advice.h"
#include "fs/inode/refusal_chart.h"
#include "fs/inode/saved_plan.h"

#include <stdatomic.h>

struct subject {
	struct plan *plan;
	const struct chart_decl *decl; /* one of the plan's, or NULL for all */
	char *project;		       /* NULL if it is unknown */
	char *refusal; /* if set, nothing is fetched and the plan is empty */
};

/* The fetch of a slot's charts, which succeeds only if they all arrive. */
struct pending_fetch {
	struct slot *slot;
	struct chart **charts; /* one for each of the plan's declarations */
	atomic_uint remaining;
	atomic_bool failed;
};

/* The fetch of one of those charts. */
struct chart_fetch {
	struct pending_fetch *pending;
	unsigned index;
};

static bool same_subject(const void *first, const void *second)
{
	const struct subject *a = first, *b = second;

	if (a->refusal || b->refusal)
		return g_strcmp0(a->refusal, b->refusal) == 0;
	if (a->decl && b->decl)
		return a->decl == b->decl ||
		       chart_decl_equivalent(a->decl, b->decl);
	return !a->decl && !b->decl && plan_equivalent(a->plan, b->plan);
}

static void free_subject(void *data)
{
	struct subject *subject = data;

	plan_unref(subject->plan);
	g_free(subject->project);
	g_free(subject->refusal);
	g_free(subject);
}

/* The charts (struct chart *) that the slot is to show. */
static GPtrArray *check_charts(const struct subject *subject,
			       struct chart **fetched, GError **error)
{
	if (!subject->decl)
		return plan_archives(subject->plan, fetched, error);

	unsigned index = 0;
	g_ptr_array_find(subject->plan->decls, subject->decl, &index);
	if (!chart_decl_accepts(subject->decl, fetched[index], error))
		return NULL;

	GPtrArray *charts = g_ptr_array_new();
	g_ptr_array_add(charts, fetched[index]);
	return charts;
}

static void deliver(struct pending_fetch *pending)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(GPtrArray) charts = check_charts(slot_subject(pending->slot),
						   pending->charts, &error);
	if (!charts) {
		log_warning("not serving a chart: %s", error->message);
		slot_finish(pending->slot, NULL, error);
		return;
	}

	g_autoptr(GString) identity = g_string_new("charts");
	for (unsigned i = 0; i < charts->len; i++) {
		const struct chart *chart = charts->pdata[i];

		g_string_append_printf(identity, "/%s/%s", chart->archive.name,
				       digest_hex(&chart->digest).text);
	}

	struct slot_content *content = slot_content_new(identity->str);
	for (unsigned i = 0; i < charts->len; i++)
		g_ptr_array_add(content->charts, chart_ref(charts->pdata[i]));
	slot_finish(pending->slot, content, NULL);
}

static void count_down(struct pending_fetch *pending)
{
	const struct subject *subject = slot_subject(pending->slot);

	if (--pending->remaining > 0)
		return;
	if (!pending->failed)
		deliver(pending);
	for (unsigned i = 0; i < subject->plan->decls->len; i++)
		chart_unref(pending->charts[i]);
	g_free(pending->charts);
	slot_unref(pending->slot);
	g_free(pending);
}

static void fail_fetch(const struct chart_fetch *fetch, const GError *cause)
{
	struct slot *slot = fetch->pending->slot;
	const struct subject *subject = slot_subject(slot);
	const struct chart_decl *decl =
		subject->plan->decls->pdata[fetch->index];
	g_autoptr(GError) refusal =
		error_fails_closed(cause) ? advice_refusal(decl->request, cause)
					  : NULL;

	slot_finish(slot, NULL, refusal ?: cause);
}

static void take_chart(const struct fetched *result, void *data)
{
	g_autofree struct chart_fetch *fetch = data;
	struct pending_fetch *pending = fetch->pending;

	/* The first failure ends the wait; the other fetches carry on. */
	if (result->chart)
		pending->charts[fetch->index] = chart_ref(result->chart);
	else if (!atomic_exchange(&pending->failed, true))
		fail_fetch(fetch, result->error);
	count_down(pending);
}

static void fetch_charts(struct slot *slot, struct engine *engine)
{
	const struct subject *subject = slot_subject(slot);
	const GPtrArray *decls = subject->plan->decls;
	struct pending_fetch *pending = g_new0(struct pending_fetch, 1);
	int64_t not_before = slot_not_before(slot);

	pending->slot = slot_ref(slot);
	pending->charts = g_new0(struct chart *, decls->len);
	pending->remaining = 1;
	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];
		const struct chart_fetch fetch = { pending, i };

		if (!decl->request || (subject->decl && subject->decl != decl))
			continue;

		struct request request = *decl->request;
		request.not_before = not_before;
		request.project = subject->project;
		pending->remaining++;
		engine_fetch(engine, &request, take_chart,
			     g_memdup2(&fetch, sizeof(fetch)));
	}
	count_down(pending);
}

static void fetch(struct slot *slot, struct engine *engine,
		  const char *known G_GNUC_UNUSED)
{
	const struct subject *subject = slot_subject(slot);
	g_autoptr(GError) error = NULL;

	if (!subject->refusal) {
		fetch_charts(slot, engine);
		return;
	}
	error_set(&error, CHARTFS_ERROR_DENIED, "%s", subject->refusal);
	error_fail_closed(&error);
	slot_finish(slot, NULL, error);
}

/* Helm pulls all of an umbrella's dependencies if it misses any of them. */
static bool is_strict(const void *data, struct engine *engine)
{
	const struct subject *subject = data;
	g_autoptr(config_t) config = engine_config(engine);

	return subject->decl ? chart_decl_is_strict(subject->decl, config)
			     : plan_is_strict(subject->plan, config);
}

static struct slot_content *refuse(const void *data, struct engine *engine,
				   const GError *error)
{
	const struct subject *subject = data;
	if (!error_fails_closed(error) && !is_strict(subject, engine))
		return NULL;

	struct chart *chart =
		refusal_chart_new(plan_layout(subject->plan), error->message);
	g_autofree char *identity = g_strconcat(
		SLOT_REFUSAL, digest_hex(&chart->digest).text, NULL);
	struct slot_content *content = slot_content_new(identity);

	g_ptr_array_add(content->charts, chart);
	metrics_add(METRIC_REFUSALS, 1);
	log_warning("stopping a build: %s", error->message);
	return content;
}

/* The tool now pulls the chart itself, and none may appear meanwhile. */
static int64_t fall_back(const GError *error, int64_t duration)
{
	metrics_add(METRIC_FALLBACKS, 1);
	if (error_is(error, CHARTFS_ERROR_TIMEOUT) ||
	    duration > SLOW_FETCH_FAILURE)
		return LONG_BACKOFF;
	return SHORT_BACKOFF;
}

/* Helm lists charts/ once, and the LOOKUP of an archive cannot wait. */
static bool holds_archives(const void *subject)
{
	return plan_layout(((const struct subject *)subject)->plan) ==
	       LAYOUT_ARCHIVES;
}

/* The project, the refusal, whether it is one declaration, and the plan. */
#define SUBJECT_TYPE "(maymayb" SAVED_PLAN_TYPE ")"
#define SUBJECT_FORMAT "(m^aym^ayb@" SAVED_PLAN_TYPE ")"

static GVariant *save_subject(const void *data)
{
	const struct subject *subject = data;

	return g_variant_new(SUBJECT_FORMAT, subject->project, subject->refusal,
			     subject->decl != NULL,
			     saved_plan_new(subject->plan, subject->decl));
}

static void *restore_subject(GVariant *saved)
{
	if (!g_variant_is_of_type(saved, G_VARIANT_TYPE(SUBJECT_TYPE)))
		return NULL;

	struct subject *subject = g_new0(struct subject, 1);
	g_autoptr(GVariant) plan = NULL;
	gboolean is_one;

	g_variant_get(saved, SUBJECT_FORMAT, &subject->project,
		      &subject->refusal, &is_one, &plan);
	subject->plan = saved_plan_read(plan);
	if (is_one && subject->plan->decls->len > 0)
		subject->decl = subject->plan->decls->pdata[0];
	return subject;
}

const struct slot_type chart_slot_type = {
	.same_subject = same_subject,
	.free_subject = free_subject,
	.fetch = fetch,
	.refuse = refuse,
	.is_checked = is_strict,
	.backoff = fall_back,
	.is_irreplaceable = holds_archives,
	.save_subject = save_subject,
	.restore_subject = restore_subject,
};

/* The key lies below path, so that deleting path ends every backoff there. */
static char *slot_key(const char *path, const char *project)
{
	return *project ? g_strconcat(path, "//", project, NULL)
			: g_strdup(path);
}

/* Takes what subject owns. */
static struct slot *get(struct slots *slots, const char *path,
			const char *project, struct subject subject)
{
	g_autofree char *key = slot_key(path, project);

	subject.project = *project ? g_strdup(project) : NULL;
	return slots_get(slots, key, g_memdup2(&subject, sizeof(subject)));
}

struct slot *chart_slot_get(struct slots *slots, const char *path,
			    const char *project, struct plan *plan,
			    const struct chart_decl *decl)
{
	return get(slots, path, project,
		   (struct subject){ plan_ref(plan), .decl = decl });
}

struct slot *chart_slot_get_refusal(struct slots *slots, const char *path,
				    const char *project, enum plan_kind kind,
				    const char *reason)
{
	return get(slots, path, project,
		   (struct subject){ plan_new(kind, ""),
				     .refusal = g_strdup(reason) });
}

bool chart_slot_is_refusal(const struct slot *slot)
{
	return ((const struct subject *)slot_subject(slot))->refusal != NULL;
}

enum slot_state chart_slot_peek(struct slots *slots, const char *path,
				const char *project,
				const struct chart_decl *decl)
{
	g_autofree char *key = slot_key(path, project);

	return slots_peek(slots, key, &(struct subject){ .decl = decl });
}

bool chart_slot_has_plan(const struct slot *slot, const struct plan *plan)
{
	const struct subject *subject = slot_subject(slot);

	return !subject->decl && plan_equivalent(subject->plan, plan);
}
