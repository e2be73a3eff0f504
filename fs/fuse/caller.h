/*
 * Who sent a request, and so which view of the tree it gets.
 *
 * The view follows from facts about the process: its executable, the Go modules
 * in that, and its arguments. They are the caller's own word, so they choose
 * only what that caller is shown, and whether an origin is asked. Its
 * environment also names the project whose credentials it may use.
 *
 * Every function is safe from any thread, and
 * none blocks or sends a request to the mount.
 */
#pragma once

#include "base/argocd_env.h"
#include "fetch/client/engine.h"
#include "fs/caller/build.h"
#include "fs/fuse/parking.h"

enum view {
	VIEW_BLIND,   /* the process cannot be seen or read, so we must guess */
	VIEW_REAL,    /* no projection at all: git, archivers, Argo CD */
	VIEW_BY_PATH, /* projections by their paths: kustomize, a shell */
	VIEW_HELM,    /* also in the listings that helm's loader makes */
	VIEW_LISTED,  /* also in every listing of a chart: trivy */
};

struct caller {
	uid_t uid;
	gid_t gid;
	pid_t process; /* 0 for all that cannot be told apart */
	enum view view;
	bool is_helm;	       /* by the Go modules in its executable */
	bool may_be_kustomize; /* it is a Go program, and not helm */
	bool updates;	       /* it is a helm with --dependency-update */
	struct build_facts
		build; /* zeroed unless it may be helm or kustomize */
	/* Its Argo CD project; "" if unknown or of no use to the config. */
	char project[MAX_PROJECT_NAME + 1];
};

/* The process that stands for the caller among a slot's readers. */
static inline pid_t caller_reader(const struct caller *caller)
{
	return caller->build.process ?: caller->process;
}

/* The user and the process alone. The view is left as VIEW_BLIND. */
struct caller caller_of(fuse_req_t req);

/* True also for 0. */
bool process_may_be_running(pid_t process);

struct callers;

/* The arguments must outlast the result. */
struct callers *callers_new(struct engine *engine, struct parking *parking);
void callers_free(struct callers *callers);

/* Restores what cannot be read from a process again. */
void callers_restore(struct callers *callers);

/* Returns false while the facts are being read; see callers_wait(). */
bool callers_identify(struct callers *callers, fuse_req_t req,
		      struct caller *out);

/* caller_of(), with the build and project that an earlier request has found. */
struct caller callers_recall(struct callers *callers, fuse_req_t req);

/*
 * Sets *out to the repositories that an identified caller has given to "helm
 * repo add": name, URL, name, URL and so on; or to NULL if they cannot be
 * known. Free it with g_strfreev(). Returns false while they are being read;
 * see callers_wait().
 */
bool callers_helm_repositories(struct callers *callers,
			       const struct caller *caller, char ***out);

/*
 * As parking_wait(), until what is being read about req's sender is known or
 * has timed out. The wait is short, and a signal does not interrupt it.
 */
void callers_wait(struct callers *callers, fuse_req_t req,
		  parking_resume *resume, void *data, GDestroyNotify destroy);

/* req's sender has locked a git index, and gets VIEW_REAL whatever it is. */
void callers_mark_as_git(struct callers *callers, fuse_req_t req);

/*
 * req's sender has created one. cp and mv get VIEW_REAL from then on: they go
 * on to create the charts/ beside it, and fail if that seems to exist.
 */
void callers_note_new_kustomization(struct callers *callers, fuse_req_t req);

/* Times readings out, and forgets processes that have exited. */
void callers_sweep(struct callers *callers);
