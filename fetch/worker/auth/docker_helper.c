#include "fetch/worker/auth/docker_helper.h"

#include "base/error.h"
#include "base/guard.h"
#include "base/json.h"
#include "base/timing.h"
#include "fetch/protocol/message.h"
#include "fetch/worker/auth/helper_runner.h"

#include <string.h>
#include <sys/wait.h>

/* Manifests name registries, so their number needs a bound. */
#define MAX_STATES 1024

/* What a helper prints, as it fails, when it has no login. */
#define NOT_FOUND_TEXT "credentials not found"

/* What is known of one helper for one registry. */
struct state {
	struct docker_helper *helper;
	bool running;
	int64_t finished;	      /* when the last run ended, or 0 */
	GError *error;		      /* of that run; NULL if it succeeded */
	struct helper_answer *answer; /* the last that was given, or NULL */
};

static struct {
	GMutex lock; /* guards the table and each state's last four fields */
	GCond run_ended;
	GHashTable *states;
} helpers;

void helper_answer_free(struct helper_answer *answer)
{
	if (!answer)
		return;
	g_free(answer->username);
	g_free(answer->secret);
	g_free(answer);
}

static struct helper_answer *answer_new(const char *username,
					const char *secret, int64_t time)
{
	struct helper_answer *answer = g_new(struct helper_answer, 1);

	*answer = (struct helper_answer){ g_strdup(username), g_strdup(secret),
					  time };
	return answer;
}

static struct helper_answer *parse_output(GBytes *output, int status,
					  GError **error)
{
	size_t size;
	const char *text = g_bytes_get_data(output, &size);
	json_auto_t *object = json_read_object("", output, NULL);
	const char *username = json_member_text(object, "Username");
	const char *secret = json_member_text(object, "Secret");

	if (status == 0 && username && secret)
		return answer_new(username, secret, 0);
	if (object ? status == 0
		   : size && g_strstr_len(text, (gssize)size, NOT_FOUND_TEXT))
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "has no login");
	if (WIFSIGNALED(status))
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "died of signal %d", WTERMSIG(status));
	if (status != 0)
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "exited with status %d", WEXITSTATUS(status));
	return fail_null(error, CHARTFS_ERROR_DENIED,
			 "printed something other than a JSON object");
}

/* Turns an error from the runner or from parse_output() into a sentence. */
static void explain(const struct docker_helper *helper, GError **error)
{
	g_autofree char *fix = g_strdup_printf(
		"run \"echo %s | docker-credential-%s get\" as chartfs's user "
		"and with its environment, to see why it gives no login",
		helper->server, helper->name);

	g_prefix_error(error, "docker-credential-%s, asked for %s, ",
		       helper->name, helper->server);
	error_set_step(error, STEP_LOGIN, fix);
}

/*
 * A confined worker cannot start a runner. The engine kills it, and sends its
 * tasks to a new worker, which can. So this returns only if there is no engine.
 */
static void await_new_worker(void)
{
	const struct message message = MESSAGE_NEW(MESSAGE_NEEDS_RUNNER);

	if (message_send(WORKER_FD, &message))
		g_usleep(HELPER_TIMEOUT);
}

static struct helper_answer *run(const struct docker_helper *helper,
				 GError **error)
{
	if (!helper_runner_serves(helper->config))
		await_new_worker();

	int status = 0;
	g_autoptr(GBytes) output = helper_runner_run(helper, &status, error);
	return output ? parse_output(output, status, error) : NULL;
}

/* Takes answer or error, whichever is not NULL. */
static void finish_locked(struct state *state, struct helper_answer *answer,
			  GError *error)
{
	state->running = false;
	state->finished = g_get_monotonic_time();
	g_clear_error(&state->error);
	state->error = error;

	/* After a logout, the old login is no longer the user's to use. */
	if (answer || error_is(error, CHARTFS_ERROR_NOT_FOUND)) {
		helper_answer_free(state->answer);
		state->answer = answer;
	}
	if (answer)
		answer->time = state->finished;
	else
		explain(state->helper, &state->error);
	g_cond_broadcast(&helpers.run_ended);
}

/* A run has its own thread, as it may outlast those who wait for it. */
static void *run_in_thread(void *data)
{
	struct state *state = data;
	GError *error = NULL;
	struct helper_answer *answer = run(state->helper, &error);

	guard(&helpers.lock);
	finish_locked(state, answer, error);
	return NULL;
}

static void start_locked(struct state *state)
{
	GThread *thread =
		g_thread_try_new("helper", run_in_thread, state, NULL);

	state->running = true;
	if (thread)
		g_thread_unref(thread);
	else
		finish_locked(state, NULL,
			      g_error_new_literal(CHARTFS_ERROR,
						  CHARTFS_ERROR_UNAVAILABLE,
						  "cannot be started"));
}

static void state_free(void *data)
{
	struct state *state = data;

	docker_helper_free(state->helper);
	g_clear_error(&state->error);
	helper_answer_free(state->answer);
	g_free(state);
}

static gboolean is_idle(G_GNUC_UNUSED void *key, void *state,
			G_GNUC_UNUSED void *data)
{
	return !((struct state *)state)->running;
}

/* The state lasts while the lock is held, or while its helper is running. */
static struct state *find_locked(const struct docker_helper *helper)
{
	g_autofree char *key = g_strjoin("\n", helper->server, helper->name,
					 helper->config, NULL);
	if (!helpers.states)
		helpers.states = g_hash_table_new_full(g_str_hash, g_str_equal,
						       g_free, state_free);

	struct state *state = g_hash_table_lookup(helpers.states, key);
	if (state)
		return state;

	if (g_hash_table_size(helpers.states) >= MAX_STATES)
		g_hash_table_foreach_remove(helpers.states, is_idle, NULL);
	state = g_new0(struct state, 1);
	state->helper =
		docker_helper_new(helper->config, helper->name, helper->server);
	g_hash_table_insert(helpers.states, g_steal_pointer(&key), state);
	return state;
}

static bool has_answer(const struct state *state, int64_t not_before)
{
	return state->answer && state->answer->time >= not_before;
}

/* Whether the last run is recent enough for one who asked at that time. */
static bool is_recent(const struct state *state, int64_t asked,
		      int64_t not_before)
{
	if (state->error)
		return state->finished > asked - HELPER_FAILURE_LIFETIME;
	return has_answer(state,
			  MAX(not_before, asked - HELPER_ANSWER_LIFETIME));
}

struct helper_answer *docker_helper_ask(const struct docker_helper *helper,
					int64_t not_before, int64_t deadline,
					GError **error)
{
	guard(&helpers.lock);
	int64_t asked = g_get_monotonic_time();
	struct state *state = find_locked(helper);

	/* Half of the time is kept for trying the last answer. */
	if (has_answer(state, not_before))
		deadline = asked + (deadline - asked) / 2;
	while (!is_recent(state, asked, not_before) &&
	       g_get_monotonic_time() < deadline) {
		if (state->running)
			g_cond_wait_until(&helpers.run_ended, &helpers.lock,
					  deadline);
		else
			start_locked(state);
		state = find_locked(helper);
	}

	if (!is_recent(state, asked, not_before)) {
		error_set(error, CHARTFS_ERROR_TIMEOUT,
			  "did not answer in time");
		explain(helper, error);
	} else if (state->error) {
		g_propagate_error(error, g_error_copy(state->error));
	}
	if (!has_answer(state, not_before))
		return NULL;
	return answer_new(state->answer->username, state->answer->secret,
			  state->answer->time);
}
