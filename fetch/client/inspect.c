#include "fetch/client/inspect.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/timing.h"
#include "fetch/client/worker_process.h"
#include "fetch/protocol/message.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static GVariant *receive_answer(int socket, const char *type)
{
	struct pollfd wanted = { .fd = socket, .events = POLLIN };
	if (TEMP_FAILURE_RETRY(
		    poll(&wanted, 1, CALLER_READ_TIMEOUT_S * 1000)) <= 0)
		return NULL;

	g_autofree char *packet = g_malloc(MAX_INSPECT_ANSWER_SIZE);
	ssize_t size = recv(socket, packet, MAX_INSPECT_ANSWER_SIZE, MSG_TRUNC);
	if (size <= 0 || size > MAX_INSPECT_ANSWER_SIZE)
		return NULL;

	g_autoptr(GBytes) bytes = g_bytes_new(packet, size);
	g_autoptr(GVariant) boxed = g_variant_ref_sink(
		g_variant_new_from_bytes(G_VARIANT_TYPE_VARIANT, bytes, false));
	if (!g_variant_is_normal_form(boxed))
		return NULL;

	g_autoptr(GVariant) answer = g_variant_get_variant(boxed);
	return g_variant_is_of_type(answer, G_VARIANT_TYPE(type))
		       ? g_steal_pointer(&answer)
		       : NULL;
}

/* Consumes the floating arguments. */
static GVariant *ask(GVariant *arguments, int fd, const char *answer_type)
{
	g_autoptr(GVariant) body = g_variant_ref_sink(arguments);
	/* It runs as another user, and our environment may hold secrets. */
	g_auto(GStrv) environment = worker_process_bare_environment();
	g_autoptr(GError) error = NULL;
	struct worker_process inspector = WORKER_PROCESS_NONE;
	if (!worker_process_start_with(&inspector, INSPECTOR_OPTION,
				       environment, &error)) {
		log_warning("cannot inspect a file: %s", error->message);
		return NULL;
	}

	const struct message call = { .kind = MESSAGE_CALL,
				      .body = body,
				      .fds = { fd, -1 } };
	GVariant *answer =
		message_send(inspector.socket, &call)
			? receive_answer(inspector.socket, answer_type)
			: NULL;

	fd_close(&inspector.socket);
	kill(inspector.pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(inspector.pid, NULL, 0));
	return answer;
}

GVariant *inspect_program(int executable, uid_t uid, gid_t gid)
{
	g_autoptr(GVariant) kind =
		ask(g_variant_new(INSPECT_CALL_FORMAT, INSPECT_PROGRAM, uid,
				  gid, ""),
		    executable, PROGRAM_ANSWER_TYPE);

	return kind && g_variant_get_uint32(kind) < PROGRAM_KIND_COUNT
		       ? g_steal_pointer(&kind)
		       : NULL;
}

GVariant *inspect_repositories(int root, const char *path, uid_t uid, gid_t gid)
{
	g_autoptr(GVariant) list =
		ask(g_variant_new(INSPECT_CALL_FORMAT, INSPECT_REPOSITORIES,
				  uid, gid, path),
		    root, REPOSITORIES_ANSWER_TYPE);

	return list && g_variant_n_children(list) % 2 == 0
		       ? g_steal_pointer(&list)
		       : NULL;
}

static GVariant *ask_about_data(enum inspection inspection, GBytes *data,
				const char *answer_type)
{
	autofd int fd = fd_with_data(g_bytes_get_data(data, NULL),
				     g_bytes_get_size(data));

	return fd < 0 ? NULL
		      : ask(g_variant_new(INSPECT_CALL_FORMAT, inspection,
					  geteuid(), getegid(), ""),
			    fd, answer_type);
}

GVariant *inspect_config(GBytes *text)
{
	return ask_about_data(INSPECT_CONFIG, text, CONFIG_ANSWER_TYPE);
}

GVariant *inspect_render(GVariant *inputs)
{
	g_autoptr(GBytes) data = g_variant_get_data_as_bytes(inputs);

	return ask_about_data(INSPECT_RENDER, data, RENDER_ANSWER_TYPE);
}
