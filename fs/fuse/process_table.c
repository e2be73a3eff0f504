#include "fs/fuse/process_table.h"

#include "base/fd.h"
#include "base/timing.h"
#include "fetch/client/fsuid.h"
#include "fetch/client/inspect.h"
#include "fs/caller/helm_command.h"
#include "fs/state/record.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

#define MAX_PROGRAMS 512
#define MAX_PROCESSES 4096

/* Each process takes a descriptor, and most of those are for open files. */
#define DESCRIPTORS_PER_PROCESS 16

/* A table smaller than this is swept only by the timer. */
#define MIN_SWEEP_SIZE 16U

enum reading {
	READING_PROGRAM,
	READING_ARGUMENTS,
	READING_REPOSITORIES,
	READING_BUILD,
	READING_PROJECT,
	READING_COUNT,
};

struct process {
	struct process_table *table;
	pid_t pid;
	int pidfd;
	GList in_order;

	/* A change in either of these shows that it has called exec(). */
	struct file_id executable;
	char name[MAX_PROCESS_NAME + 1];

	bool is_kept_to_real;
	struct record *record;		      /* only if it is */
	struct task *readings[READING_COUNT]; /* NULL until needed */
};

/* The layout of a RECORD_PROCESS. */
struct saved_process {
	int64_t pid;
	uint64_t device; /* of its executable */
	uint64_t inode;
};

/* One user's reading of a file never answers for another user. */
struct program_key {
	struct file_id file;
	uint32_t uid;
	uint32_t gid;
};

struct process_table {
	struct tasks *tasks;
	GHashTable *processes; /* by pid */
	GQueue order;	       /* the least recently seen process first */
	unsigned max_processes;
	unsigned sweep_size;  /* adding to a table this large sweeps it first */
	GHashTable *programs; /* struct task *, by the bytes of a program_key */
};

/* What a task's thread works from. */
struct subject {
	struct caller caller;
	int executable; /* -1 unless the program is being read */
};

static void subject_free(void *data)
{
	struct subject *subject = data;

	fd_close(&subject->executable);
	g_free(subject);
}

static GVariant *read_program(void *data)
{
	const struct subject *subject = data;

	if (subject->executable < 0)
		return NULL;
	return inspect_program(subject->executable, subject->caller.uid,
			       subject->caller.gid);
}

static GVariant *read_arguments(void *data)
{
	const struct caller *caller = &((struct subject *)data)->caller;
	g_auto(fsuid_t) as_caller = fsuid_read_as(caller->uid, caller->gid);
	g_auto(GStrv) argv =
		as_caller.failed ? NULL
				 : procfs_read_list(caller->process, "cmdline");

	if (!argv)
		return NULL;
	return g_variant_ref_sink(
		g_variant_new_bytestring_array((const char **)argv, -1));
}

static GVariant *read_build(void *data)
{
	const struct caller *caller = &((struct subject *)data)->caller;
	g_auto(fsuid_t) as_caller = fsuid_read_as(caller->uid, caller->gid);
	struct build_facts facts;

	if (as_caller.failed || !build_facts_read(caller->process, &facts))
		return NULL;
	return g_variant_ref_sink(g_variant_new_fixed_array(
		G_VARIANT_TYPE_BYTE, &facts, sizeof(facts), 1));
}

static GVariant *read_project(void *data)
{
	const struct caller *caller = &((struct subject *)data)->caller;
	g_auto(fsuid_t) as_caller = fsuid_read_as(caller->uid, caller->gid);
	g_auto(GStrv) environment =
		as_caller.failed ? NULL
				 : procfs_read_list(caller->process, "environ");

	if (!environment)
		return NULL;
	return g_variant_ref_sink(
		g_variant_new_string(argocd_env_project(environment) ?: ""));
}

/* Returns the file's path from the caller's root, which it opens; or NULL. */
static char *locate_repositories(const struct caller *caller, int *root)
{
	g_auto(fsuid_t) as_caller = fsuid_read_as(caller->uid, caller->gid);
	if (as_caller.failed)
		return NULL;

	g_auto(GStrv) argv = procfs_read_list(caller->process, "cmdline");
	g_auto(GStrv) environment =
		procfs_read_list(caller->process, "environ");
	g_autofree char *cwd = NULL;
	*root = procfs_open_root(caller->process, &cwd);
	if (!argv || !environment || *root < 0)
		return NULL;

	g_autofree char *path =
		helm_command_repository_config(argv, environment);
	if (!*path || g_path_is_absolute(path))
		return g_steal_pointer(&path);
	return cwd ? g_build_filename("/", cwd, path, NULL) : NULL;
}

static GVariant *read_repositories(void *data)
{
	const struct caller *caller = &((struct subject *)data)->caller;
	autofd int root = -1;
	g_autofree char *path = locate_repositories(caller, &root);

	return path ? inspect_repositories(root, path, caller->uid, caller->gid)
		    : NULL;
}

static struct task *start(struct process_table *table, task_function *function,
			  const struct caller *caller, int executable)
{
	struct subject *subject = g_new(struct subject, 1);

	subject->caller = *caller;
	subject->executable =
		executable < 0 ? -1 : fcntl(executable, F_DUPFD_CLOEXEC, 0);
	return task_start(table->tasks, SECONDS(CALLER_READ_TIMEOUT_S),
			  function, subject, subject_free);
}

static void forget_readings(struct process *process)
{
	for (int i = 0; i < READING_COUNT; i++)
		g_clear_pointer(&process->readings[i], task_unref);
}

static void process_free(void *data)
{
	struct process *process = data;

	g_queue_unlink(&process->table->order, &process->in_order);
	forget_readings(process);
	record_drop(&process->record);
	fd_close(&process->pidfd);
	g_free(process);
}

struct process_table *process_table_new(struct tasks *tasks)
{
	struct process_table *table = g_new0(struct process_table, 1);
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	table->tasks = tasks;
	table->processes =
		g_hash_table_new_full(NULL, NULL, NULL, process_free);
	table->max_processes = CLAMP(limit.rlim_cur / DESCRIPTORS_PER_PROCESS,
				     MIN_SWEEP_SIZE, MAX_PROCESSES);
	table->sweep_size = MIN_SWEEP_SIZE;
	table->programs = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
						(GDestroyNotify)g_bytes_unref,
						(GDestroyNotify)task_unref);
	return table;
}

void process_table_free(struct process_table *table)
{
	g_hash_table_unref(table->processes);
	g_hash_table_unref(table->programs);
	g_free(table);
}

static void forget(struct process *process)
{
	g_hash_table_remove(process->table->processes,
			    GINT_TO_POINTER(process->pid));
}

void process_table_sweep(struct process_table *table)
{
	for (GList *link = table->order.head; link;) {
		struct process *process = link->data;
		link = link->next;
		if (procfs_has_exited(process->pidfd))
			forget(process);
	}
	table->sweep_size = CLAMP(2 * table->order.length, MIN_SWEEP_SIZE,
				  table->max_processes);
}

/* A process with a request waiting stays, or its wait would start again. */
static void make_room(struct process_table *table)
{
	if (table->order.length >= table->sweep_size)
		process_table_sweep(table);

	for (GList *link = table->order.head;
	     link && table->order.length >= table->max_processes;) {
		struct process *process = link->data;
		link = link->next;
		if (!process_running_task(process))
			forget(process);
	}
}

struct process *process_table_find(struct process_table *table, pid_t pid)
{
	struct process *process =
		g_hash_table_lookup(table->processes, GINT_TO_POINTER(pid));
	if (!process)
		return NULL;

	/* The number may belong to another process by now. */
	if (procfs_has_exited(process->pidfd)) {
		forget(process);
		return NULL;
	}
	g_queue_unlink(&table->order, &process->in_order);
	g_queue_push_tail_link(&table->order, &process->in_order);
	return process;
}

static struct process *insert(struct process_table *table, pid_t pid)
{
	make_room(table);
	int pidfd = procfs_open_pidfd(pid);
	if (pidfd < 0)
		return NULL;

	struct process *process = g_new0(struct process, 1);
	process->table = table;
	process->pid = pid;
	process->pidfd = pidfd;
	process->in_order.data = process;
	g_queue_push_tail_link(&table->order, &process->in_order);
	g_hash_table_insert(table->processes, GINT_TO_POINTER(pid), process);
	return process;
}

struct process *process_table_add(struct process_table *table, pid_t pid,
				  const struct executable *executable)
{
	struct process *process =
		process_table_find(table, pid) ?: insert(table, pid);
	if (!process)
		return NULL;

	/* A running file cannot be written, but a new link changes its ctime.
	 */
	bool same_file = process->executable.device == executable->id.device &&
			 process->executable.inode == executable->id.inode;
	if (!same_file || !g_str_equal(process->name, executable->process_name))
		forget_readings(process);
	process->is_kept_to_real &= same_file;
	if (!process->is_kept_to_real)
		record_drop(&process->record);
	process->executable = executable->id;
	g_strlcpy(process->name, executable->process_name,
		  sizeof(process->name));
	return process;
}

/* A passing failure must not leave a long-lived process unknown for good. */
static bool needs_reading(struct process *process, enum reading reading)
{
	struct task **task = &process->readings[reading];

	if (*task && task_has_failed(*task, CALLER_RETRY_DELAY))
		g_clear_pointer(task, task_unref);
	return !*task;
}

static gboolean has_ended(void *key G_GNUC_UNUSED, void *task,
			  void *unused G_GNUC_UNUSED)
{
	return !task_is_running(task);
}

/* Returns a reference to the task that all who run this file share. */
static struct task *find_program(struct process *process,
				 const struct caller *caller, int executable)
{
	struct process_table *table = process->table;
	const struct program_key fields = { process->executable, caller->uid,
					    caller->gid };
	g_autoptr(GBytes) key = g_bytes_new(&fields, sizeof(fields));
	struct task *task = g_hash_table_lookup(table->programs, key);

	if (!task || task_has_failed(task, 0)) {
		/* Running processes keep their own references. */
		if (g_hash_table_size(table->programs) >= MAX_PROGRAMS)
			g_hash_table_foreach_remove(table->programs, has_ended,
						    NULL);
		task = start(table, read_program, caller, executable);
		g_hash_table_replace(table->programs, g_steal_pointer(&key),
				     task);
	}
	return task_ref(task);
}

struct task *process_read_program(struct process *process,
				  const struct caller *caller, int executable)
{
	if (needs_reading(process, READING_PROGRAM))
		process->readings[READING_PROGRAM] =
			find_program(process, caller, executable);
	return process->readings[READING_PROGRAM];
}

static struct task *read_once(struct process *process, enum reading reading,
			      task_function *function,
			      const struct caller *caller)
{
	if (needs_reading(process, reading))
		process->readings[reading] =
			start(process->table, function, caller, -1);
	return process->readings[reading];
}

struct task *process_read_arguments(struct process *process,
				    const struct caller *caller)
{
	return read_once(process, READING_ARGUMENTS, read_arguments, caller);
}

struct task *process_read_repositories(struct process *process,
				       const struct caller *caller)
{
	return read_once(process, READING_REPOSITORIES, read_repositories,
			 caller);
}

struct task *process_read_build(struct process *process,
				const struct caller *caller)
{
	return read_once(process, READING_BUILD, read_build, caller);
}

struct build_facts process_build(const struct process *process)
{
	struct task *task = process->readings[READING_BUILD];
	struct build_facts facts = { 0 };

	if (task && !task_is_running(task) && task_result(task))
		memcpy(&facts, g_variant_get_data(task_result(task)),
		       sizeof(facts));
	return facts;
}

struct task *process_read_project(struct process *process,
				  const struct caller *caller)
{
	return read_once(process, READING_PROJECT, read_project, caller);
}

const char *process_project(const struct process *process)
{
	struct task *task = process->readings[READING_PROJECT];

	return task && !task_is_running(task) && task_result(task)
		       ? g_variant_get_string(task_result(task), NULL)
		       : "";
}

struct task *process_running_task(const struct process *process)
{
	for (int i = 0; i < READING_COUNT; i++)
		if (process->readings[i] &&
		    task_is_running(process->readings[i]))
			return process->readings[i];
	return NULL;
}

void process_keep_to_real(struct process *process)
{
	const struct saved_process saved = { process->pid,
					     process->executable.device,
					     process->executable.inode };

	process->is_kept_to_real = true;
	record_write(&process->record, RECORD_PROCESS, 0, &saved,
		     sizeof(saved));
}

void process_table_restore(struct process_table *table)
{
	g_autoptr(GPtrArray) records = records_take(RECORD_PROCESS);

	for (unsigned i = 0; i < records->len; i++) {
		const struct saved_process *saved =
			record_data(records->pdata[i]);
		const struct executable executable = {
			.id = { .device = saved->device,
				.inode = saved->inode },
		};
		struct process *process = process_table_add(
			table, (pid_t)saved->pid, &executable);

		if (process)
			process_keep_to_real(process);
		record_destroy(records->pdata[i]);
	}
}

bool process_is_kept_to_real(const struct process *process)
{
	return process->is_kept_to_real;
}
