#include "fetch/worker/common/mirrors.h"

#include "base/log.h"

static void failed_mirror_free(void *data)
{
	struct failed_mirror *mirror = data;

	g_free(mirror->url);
	g_error_free(mirror->error);
	g_free(mirror);
}

GPtrArray *mirrors_list_new(void)
{
	return g_ptr_array_new_with_free_func(failed_mirror_free);
}

void mirrors_pass_over(const struct job *job, const char *url,
		       const GError *error)
{
	if (!job_is_diagnosis(job)) {
		log_warning("passing over a mirror: %s", error->message);
		return;
	}

	struct failed_mirror *mirror = g_new(struct failed_mirror, 1);
	mirror->url = g_strdup(url);
	mirror->error = g_error_copy(error);
	g_ptr_array_add(job->failed_mirrors, mirror);
}
