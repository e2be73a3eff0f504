/*
 * Each source gets an ordinary fetch, from a worker whose cache is new and
 * empty. So nothing that is cached or remembered can answer for the origin, and
 * the real cache learns nothing from the trial.
 */
#include "cli/mount/online.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"
#include "base/timing.h"
#include "cli/common/scratch.h"
#include "cli/mount/online_sources.h"
#include "fetch/protocol/advice.h"
#include "fetch/protocol/diagnosis.h"

/* A trial's deadline runs from its start, so any more wait here instead. */
#define MAX_UNDER_WAY 32

struct trial {
	const struct online_source *source;
	GPtrArray *diagnosis; /* once it has ended */
	GAsyncQueue *ended;   /* a reference, until the trial is pushed there */
};

static void end_trial(GVariant *reply, int fd, const GError *error, void *data)
{
	struct trial *trial = data;
	g_autoptr(GAsyncQueue) ended = g_steal_pointer(&trial->ended);

	fd_close(&fd);
	trial->diagnosis = reply ? diagnosis_from_variant(reply) : NULL;
	if (!trial->diagnosis) {
		trial->diagnosis = diagnosis_new();

		struct attempt *attempt = diagnosis_add(trial->diagnosis);
		attempt->url = g_strdup(trial->source->name);
		if (error)
			attempt->error = g_error_copy(error);
		else
			error_set(&attempt->error, CHARTFS_ERROR_CORRUPT,
				  "the worker's answer is malformed");
	}
	g_async_queue_push(ended, trial);
}

/* The call that git-remote-chartfs makes when kustomize fetches the base. */
static GVariant *pack_git_call(const struct online_source *source)
{
	const struct git_call call = {
		.operation = GIT_CALL_OPEN,
		.access = source->user->access,
		.needs.revisions = WORDS(source->request->version),
		.needs.depth = 1,
		.needs.expected = source->request->version,
		.needs.can_go_direct = true,
	};

	return git_call_to_variant(&call);
}

static void start_trial(struct engine *engine, struct trial *trial,
			GAsyncQueue *ended)
{
	const struct online_source *source = trial->source;

	g_clear_pointer(&trial->diagnosis, g_ptr_array_unref);
	trial->ended = g_async_queue_ref(ended);
	engine_call(
		engine, CALL_DIAGNOSE,
		g_variant_new(DIAGNOSE_CALL_TYPE,
			      request_to_variant(source->request),
			      source->user ? pack_git_call(source) : NULL,
			      source->user ? source->user->access.proxy : NULL),
		end_trial, trial);
}

static const struct attempt *outcome_of(const struct trial *trial)
{
	return trial->diagnosis->pdata[trial->diagnosis->len - 1];
}

/* As git does, this asks for a password only after a refusal. */
static bool gets_password(const struct trial *trial)
{
	const GError *error = outcome_of(trial)->error;

	return trial->source->user && error_is(error, CHARTFS_ERROR_DENIED) &&
	       error_step(error) != STEP_CONFIG &&
	       git_user_get_password(trial->source->user);
}

static void run_trials(struct engine *engine, struct trial *trials,
		       unsigned count)
{
	g_autoptr(GAsyncQueue) ended = g_async_queue_new();

	for (unsigned started = 0, done = 0; done < count;) {
		while (started < MIN(count, done + MAX_UNDER_WAY))
			start_trial(engine, &trials[started++], ended);

		struct trial *trial = g_async_queue_pop(ended);
		if (gets_password(trial))
			start_trial(engine, trial, ended);
		else
			done++;
	}
}

/* What the user's git supplies comes before what the worker finds. */
static const char *credential_of(const struct online_source *source,
				 const struct attempt *attempt)
{
	const struct git_user *user = attempt->is_mirror ? NULL : source->user;

	if (user && user->request->login.password)
		return "git's credential helpers";
	if (user && user->access.ssh_key)
		return "git's ssh command";
	return attempt->credential;
}

static char *describe_route(const char *proxy, const char *credential)
{
	return g_strdup_printf(
		"%s%s, %s%s", proxy ? "proxy " : "no proxy", proxy ?: "",
		credential ? "credential from " : "no credential",
		credential ?: "");
}

static json_t *report_success(struct report *report,
			      const struct online_source *source,
			      const char *subject, const char *version,
			      const char *route)
{
	const struct request *request = source->request;
	g_autofree char *what =
		request->name ? g_strjoin(" ", request->name, version, NULL)
			      : g_strdup(request->version);

	return found_ok(report, "%s serves %s (%s)", subject, what, route);
}

static json_t *report_failure(struct report *report, enum severity severity,
			      const char *subject, const char *url,
			      const GError *error, const char *route)
{
	enum fetch_step step = error_step(error);
	g_autofree char *failure = advice_failure(subject, step);
	g_autofree char *fix = advice_fix(url, error);

	if (step == STEP_CONFIG)
		return findings_add(report, severity, fix, "%s: %s", failure,
				    error->message);
	return findings_add(report, severity, fix, "%s (%s): %s", failure,
			    route, error->message);
}

static void report_attempt(struct report *report, const struct trial *trial,
			   const struct attempt *attempt)
{
	const struct online_source *source = trial->source;
	const GError *error = attempt->error;
	bool is_last = attempt == outcome_of(trial);
	bool is_mirror = attempt->is_mirror;
	const char *credential = credential_of(source, attempt);
	g_autofree char *route = describe_route(attempt->proxy, credential);
	g_autofree char *subject =
		is_mirror ? g_strdup_printf("the mirror %s of %s", attempt->url,
					    source->name)
			  : g_strdup(source->name);

	json_t *finding =
		error ? report_failure(report,
				       is_last ? SEVERITY_ERROR
					       : SEVERITY_WARNING,
				       subject,
				       is_mirror ? attempt->url : source->name,
				       error, route)
		      : report_success(report, source, subject,
				       attempt->version, route);
	json_object_update_new(
		finding,
		json_pack("{so so so so ss? ss?}", "source",
			  json_from_text(source->name), "mirror",
			  json_from_text(is_mirror ? attempt->url : NULL),
			  "proxy", json_from_text(attempt->proxy), "credential",
			  json_from_text(credential), "step",
			  error ? fetch_step_name(error_step(error)) : NULL,
			  "cause",
			  error ? error_code_name(error->code) : NULL));
}

static void try_sources(struct report *report, struct engine *engine)
{
	g_autoptr(GPtrArray) sources = online_sources_find(report, engine);
	g_autofree struct trial *trials =
		g_new0(struct trial, sources->len + 1);

	for (unsigned i = 0; i < sources->len; i++)
		trials[i].source = sources->pdata[i];
	run_trials(engine, trials, sources->len);

	for (unsigned i = 0; i < sources->len; i++) {
		g_autoptr(GPtrArray) diagnosis = trials[i].diagnosis;

		for (unsigned k = 0; k < diagnosis->len; k++)
			report_attempt(report, &trials[i], diagnosis->pdata[k]);
	}
}

void online_check(struct report *report)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(scratch_t) empty =
		scratch_new(report->options->cache, &error);
	struct options options = *report->options;

	options.cache = empty ? empty->path : NULL;
	struct engine *engine =
		empty ? options_open_engine(&options, false,
					    SLOW_TRANSFERS_CONTINUE, &error)
		      : NULL;
	if (engine)
		try_sources(report, engine);
	else
		found_error(report, "run \"chartfs doctor\" without --online",
			    "no source is tried: %s", error->message);
	engine_free(engine);
}
