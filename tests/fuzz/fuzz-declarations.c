/*
 * The input stands for a file of Argo CD's or Flux's resources, for a helmfile
 * and its lock, for a remote base's URL, and for a chart on the command line.
 */
#include "base/config.h"
#include "fetch/protocol/snapshot_private.h"
#include "fetch/worker/plan/planner.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void add_file(struct snapshot *snapshot, const char *path, GBytes *bytes)
{
	snapshot_add(snapshot, ASK_MANIFEST, path)->result =
		(struct file_result){ .type = FILE_REGULAR,
				      .path = g_strdup(path),
				      .bytes = g_bytes_ref(bytes) };
}

static void run(planner *function, enum plan_kind kind, const struct job *job,
		GBytes *bytes, const char *file)
{
	g_autoptr(snapshot_t) snapshot =
		snapshot_new("/", &job->config->limits);
	g_autoptr(plan_t) plan = plan_new(kind, "");
	g_autoptr(GError) error = NULL;

	add_file(snapshot, "helmfile.yaml", bytes);
	add_file(snapshot, "helmfile.lock", bytes);
	add_file(snapshot, "base.yaml", bytes);
	plan->files = g_strdupv((char *[]){ (char *)file, NULL });
	plan->sources = g_strdupv((char *[]){ "", "", NULL });

	bool planned = function(plan, snapshot, job, &error);
	g_assert_true(planned == !error);
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		g_assert_true(decl->file && decl->name);
		g_assert_true(decl->request || decl->refusal || decl->path);
	}
	for (unsigned i = 0; i < plan->remote_bases->len; i++) {
		const struct remote_base *base = plan->remote_bases->pdata[i];

		g_assert_true(base->file && base->remote && base->path);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct job job;
	g_autoptr(GBytes) bytes = g_bytes_new(data, size);
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);

	if (!job.config) {
		job.config = config_load(NULL, NULL);
		job.config->credentials.ambient = false;
	}
	job.deadline = g_get_monotonic_time() + G_TIME_SPAN_MINUTE;
	run(plan_argocd, PLAN_ARGOCD, &job, bytes, "base.yaml");
	run(plan_flux, PLAN_FLUX, &job, bytes, "base.yaml");
	run(plan_helmfile, PLAN_HELMFILE, &job, bytes, "helmfile.yaml");
	run(plan_references, PLAN_REFERENCE, &job, bytes, text);
	return 0;
}
