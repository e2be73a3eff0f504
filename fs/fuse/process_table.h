/*
 * What is known, or being read, about the processes that use the mount and the
 * programs that they run. The table's size is bounded. It has no lock of its
 * own, and no function blocks.
 */
#pragma once

#include "fs/caller/procfs.h"
#include "fs/fuse/caller.h"
#include "fs/fuse/task.h"

struct process_table;

/* Valid until the table is next asked to add a process or to sweep. */
struct process;

struct process_table *process_table_new(struct tasks *tasks);
void process_table_free(struct process_table *table);

/* Restores the processes that are kept to VIEW_REAL. */
void process_table_restore(struct process_table *table);

/* Forgets the processes that have exited. */
void process_table_sweep(struct process_table *table);

/* NULL unless the process is in the table, and still running. */
struct process *process_table_find(struct process_table *table, pid_t pid);

/*
 * Finds or adds the process, and forgets what was known about it if it has
 * since run another program. Returns NULL if it cannot be watched.
 */
struct process *process_table_add(struct process_table *table, pid_t pid,
				  const struct executable *executable);

/*
 * Each returns the task that reads one fact, which the process keeps, and
 * starts it if need be. The results are a PROGRAM_ANSWER_TYPE, an array of byte
 * strings, and a REPOSITORIES_ANSWER_TYPE.
 */
struct task *process_read_program(struct process *process,
				  const struct caller *caller, int executable);
struct task *process_read_arguments(struct process *process,
				    const struct caller *caller);
struct task *process_read_repositories(struct process *process,
				       const struct caller *caller);

/* As those. Once that task has succeeded, process_build() is not zeroed. */
struct task *process_read_build(struct process *process,
				const struct caller *caller);
struct build_facts process_build(const struct process *process);

/* As those. process_project() is "" unless that task has found a project. */
struct task *process_read_project(struct process *process,
				  const struct caller *caller);
const char *process_project(const struct process *process);

/* One of the process's tasks that is still running, or NULL. */
struct task *process_running_task(const struct process *process);

/* Gives the process VIEW_REAL until it runs another executable. */
void process_keep_to_real(struct process *process);
bool process_is_kept_to_real(const struct process *process);
