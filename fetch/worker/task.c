#include "fetch/worker/task.h"

#include "base/config.h"
#include "base/error.h"
#include "base/log.h"
#include "base/timing.h"
#include "fetch/worker/auth/project_use.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/scheduler.h"
#include "fetch/worker/serve.h"
#include "index/cache.h"
#include "index/quota.h"

struct task {
	struct work work;
	struct job job; /* holds a reference to the config */
	struct progress progress;
	struct project_use project_use;
	struct message message;
	enum slow_transfers slow_transfers;
};

static call_handler *const handlers[] = {
	[CALL_PLAN] = serve_plan,
	[CALL_PLAN_FILES] = serve_plan,
	[CALL_GIT] = serve_git,
	[CALL_LISTING] = serve_listing,
	[CALL_REPOSITORIES] = serve_helm_repositories,
	[CALL_LOCK] = serve_helm_lock,
	[CALL_HELM_ENTRIES] = serve_helm_entries,
	[CALL_HELM_ADD] = serve_helm_add,
	[CALL_HELM_INDEX] = serve_helm_index,
	[CALL_HELM_SELECT] = serve_helm_select,
	[CALL_HELM_LOGIN] = serve_helm_login,
	[CALL_DIAGNOSE] = serve_diagnosis,
};

void task_send_empty(enum message_kind kind, uint64_t id)
{
	struct message message = MESSAGE_NEW(kind);

	message.id = id;
	message_send(WORKER_FD, &message);
}

static void report_progress(void *data)
{
	const struct task *task = data;

	if (!job_is_background(&task->job))
		task_send_empty(MESSAGE_PROGRESS, task->message.id);
}

/* Sends reply, which it clears, or else error. */
static void answer(const struct task *task, struct message *reply,
		   GError *error)
{
	g_autoptr(GError) unsent = NULL;

	project_use_explain(&task->project_use, error);
	reply->id = task->message.id;
	if (!error && !message_send(WORKER_FD, reply))
		error_set_errno(&unsent, "the worker cannot send its answer");
	if (error && cache_is_replaced(task->job.cache))
		task_send_empty(MESSAGE_RESTART, reply->id);
	else if (error || unsent)
		message_send_error(WORKER_FD, reply->id, error ?: unsent);
	message_clear(reply);
}

/* Call this before answering, since the engine may hang up right after. */
static void begin_follow_up(struct task *task)
{
	/* A command need not wait for a transfer that can go on without it. */
	if (!job_was_interrupted(&task->job) ||
	    task->slow_transfers != SLOW_TRANSFERS_DETACH)
		scheduler_begin_follow_up(&task->work);
	job_begin_background(&task->job);
}

static void follow_up(const struct job *job, const struct request *request,
		      struct resolution *resolution)
{
	/* If the origin has all its threads, a later fetch does these. */
	const unsigned remote = FOLLOW_UP_RECHECK | FOLLOW_UP_RETRY |
				FOLLOW_UP_SHARE | FOLLOW_UP_DEPENDENCIES;
	if ((resolution->follow_ups & remote) && !job_try_admit(job))
		resolution->follow_ups &= ~remote;

	if (resolution->follow_ups)
		resolve_follow_up(job, request, resolution);
}

/* Whether the fetch gave up on a slow transfer, and no follow-up retries it. */
static bool should_repeat(const struct job *job,
			  const struct resolution *resolution)
{
	if (!job_was_interrupted(job))
		return false;
	return !resolution || (resolution->provenance == FROM_STALE_CACHE &&
			       !(resolution->follow_ups & FOLLOW_UP_RETRY));
}

static void run_fetch(struct task *task)
{
	struct job *job = &task->job;
	g_auto(message_t) reply = MESSAGE_NEW(MESSAGE_REPLY);
	g_autoptr(request_t) request = NULL;
	g_autoptr(GError) error = NULL;
	g_autoptr(resolution_t) resolution =
		serve_fetch(job, task->message.body, &request, &reply, &error);
	if (job_is_deferred(job))
		return;

	bool repeat = should_repeat(job, resolution);
	if (repeat || (resolution && resolution->follow_ups))
		begin_follow_up(task);
	answer(task, &reply, resolution ? NULL : error);

	if (repeat) {
		g_clear_pointer(&resolution, resolution_free);
		resolution = resolve_chart(job, request, NULL);
	}
	if (resolution)
		follow_up(job, request, resolution);
}

static bool serve_call(const struct task *task, struct message *reply,
		       GError **error)
{
	unsigned call;
	g_autoptr(GVariant) arguments = NULL;
	g_variant_get(task->message.body, CALL_TYPE, &call, &arguments);
	g_assert(call < G_N_ELEMENTS(handlers));

	GVariant *result =
		handlers[call](&task->job, arguments, &reply->fds[0], error);
	reply->body = result ? g_variant_take_ref(result) : NULL;
	return result != NULL;
}

static void run_call(struct task *task)
{
	g_auto(message_t) reply = MESSAGE_NEW(MESSAGE_REPLY);
	g_autoptr(GError) error = NULL;
	bool served = serve_call(task, &reply, &error);
	if (job_is_deferred(&task->job))
		return;

	bool repeat = job_was_interrupted(&task->job);
	if (repeat)
		begin_follow_up(task);
	answer(task, &reply, served ? NULL : error);
	if (repeat)
		serve_call(task, &reply, NULL);
}

/* Trimming a large cache takes long, so the answer is sent first. */
static void run_trim(struct task *task)
{
	g_autoptr(GError) error = NULL;

	task_send_empty(MESSAGE_REPLY, task->message.id);
	if (!quota_trim_lazily(task->job.cache, task->job.config->max_size,
			       &error))
		log_warning("cannot trim the cache: %s", error->message);
}

static void task_run(struct work *work)
{
	struct task *task = (struct task *)work;

	job_begin(&task->job);
	if (cache_is_replaced(task->job.cache))
		task_send_empty(MESSAGE_RESTART, task->message.id);
	else if (task->message.kind == MESSAGE_FETCH)
		run_fetch(task);
	else if (task->message.kind == MESSAGE_CALL)
		run_call(task);
	else
		run_trim(task);
}

static void task_free(struct work *work)
{
	struct task *task = (struct task *)work;

	config_unref(task->job.config);
	project_use_clear(&task->project_use);
	message_clear(&task->message);
	g_free(task);
}

static enum work_kind kind_of(const struct message *message)
{
	unsigned call;

	if (message->kind != MESSAGE_CALL)
		return WORK_CACHE;
	g_variant_get(message->body, CALL_TYPE, &call, NULL);
	return call_uses_network(call) ? WORK_CACHE : WORK_PLAN;
}

void task_submit(const struct job *job, enum slow_transfers slow_transfers,
		 struct message *message)
{
	struct task *task = g_new0(struct task, 1);

	task->work.kind = kind_of(message);
	task->work.run = task_run;
	task->work.free = task_free;
	task->job = *job;
	task->job.config = config_ref(job->config);
	task->job.deadline = message->deadline;
	task->job.work = &task->work;
	task->job.progress = &task->progress;
	task->job.project_use = &task->project_use;
	task->progress.report = report_progress;
	task->progress.data = task;
	task->progress.patient = slow_transfers == SLOW_TRANSFERS_AWAIT;
	task->message = MESSAGE_NEW(message->kind);
	task->message.id = message->id;
	task->message.body = g_steal_pointer(&message->body);
	task->slow_transfers = slow_transfers;

	if (message->kind == MESSAGE_TRIM)
		scheduler_begin_follow_up(&task->work);
	scheduler_submit(&task->work);
}

static bool is_receiving(const struct work *work)
{
	const struct task *task = (const struct task *)work;

	return task->progress.extended_to > g_get_monotonic_time();
}

bool tasks_are_receiving(void)
{
	return scheduler_any(is_receiving);
}

static bool was_receiving(const struct work *work)
{
	const struct task *task = (const struct task *)work;
	int64_t extended_to = task->progress.extended_to;

	return extended_to > 0 &&
	       extended_to + STUCK_TASK_TIMEOUT > g_get_monotonic_time();
}

bool tasks_were_receiving(void)
{
	return scheduler_any(was_receiving);
}
