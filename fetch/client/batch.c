#include "fetch/client/batch.h"

#include "base/fd.h"

/* A fetch's deadline runs from its start, so the rest wait here instead. */
#define MAX_UNDER_WAY 16

struct task {
	struct request *request;
	struct outcome outcome;
	GAsyncQueue *ended; /* a reference, until the task is pushed there */
};

struct batch {
	GPtrArray *tasks;
	GHashTable *by_decl;
};

static void task_free(void *data)
{
	struct task *task = data;

	request_free(task->request);
	g_clear_pointer(&task->outcome.chart, chart_unref);
	g_free(task->outcome.lock_entry);
	g_clear_error(&task->outcome.error);
	g_free(task);
}

static void add_decl(struct batch *batch, GHashTable *by_request,
		     const struct chart_decl *decl)
{
	g_autoptr(GVariant) value =
		g_variant_ref_sink(request_to_variant(decl->request));
	g_autoptr(GBytes) key = g_variant_get_data_as_bytes(value);
	struct task *task = g_hash_table_lookup(by_request, key);

	if (!task) {
		task = g_new0(struct task, 1);
		task->request = request_copy(decl->request);
		g_ptr_array_add(batch->tasks, task);
		g_hash_table_insert(by_request, g_steal_pointer(&key), task);
	}
	g_hash_table_insert(batch->by_decl, (void *)decl, task);
}

static struct batch *batch_new(const struct scan *scan,
			       const struct batch_options *options)
{
	struct batch *batch = g_new(struct batch, 1);
	g_autoptr(GHashTable) by_request =
		g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
				      (GDestroyNotify)g_bytes_unref, NULL);

	batch->tasks = g_ptr_array_new_with_free_func(task_free);
	batch->by_decl = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; i < scan->dirs->len; i++) {
		const struct scanned_dir *dir = scan->dirs->pdata[i];

		for (unsigned k = 0; k < dir->plan->decls->len; k++) {
			const struct chart_decl *decl =
				dir->plan->decls->pdata[k];

			if (decl->request &&
			    (!options->wanted || options->wanted(dir, decl)))
				add_decl(batch, by_request, decl);
		}
	}
	return batch;
}

static void end_task(const struct fetched *result, void *data)
{
	struct task *task = data;
	g_autoptr(GAsyncQueue) ended = g_steal_pointer(&task->ended);

	if (result->chart)
		task->outcome.chart = chart_ref(result->chart);
	else
		task->outcome.error = g_error_copy(result->error);
	task->outcome.provenance = result->provenance;
	task->outcome.lock_entry = g_strdup(result->lock_entry);
	g_async_queue_push(ended, task);
}

struct batch *batch_fetch(struct engine *engine, const struct scan *scan,
			  const struct batch_options *options)
{
	struct batch *batch = batch_new(scan, options);
	g_autoptr(GAsyncQueue) ended = g_async_queue_new();
	unsigned total = batch->tasks->len;
	unsigned started = 0;

	/* Each chart holds descriptors, and there may be hundreds. */
	fd_raise_limit();
	for (unsigned done = 0;; done++) {
		if (options->progress)
			options->progress(done, total);
		if (done == total)
			return batch;

		while (started < MIN(total, done + MAX_UNDER_WAY)) {
			struct task *task = batch->tasks->pdata[started++];

			task->request->lists_tags = options->lists_tags;
			task->ended = g_async_queue_ref(ended);
			engine_fetch(engine, task->request, end_task, task);
		}

		const struct task *task = g_async_queue_pop(ended);
		if (options->describes_only && task->outcome.chart)
			chart_close_files(task->outcome.chart);
	}
}

void batch_free(struct batch *batch)
{
	if (!batch)
		return;
	g_ptr_array_unref(batch->tasks);
	g_hash_table_unref(batch->by_decl);
	g_free(batch);
}

const struct outcome *batch_outcome(const struct batch *batch,
				    const struct chart_decl *decl)
{
	const struct task *task = g_hash_table_lookup(batch->by_decl, decl);

	return task ? &task->outcome : NULL;
}

struct chart **batch_charts(const struct batch *batch, const struct plan *plan)
{
	struct chart **charts = g_new0(struct chart *, plan->decls->len + 1);

	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct outcome *outcome =
			batch_outcome(batch, plan->decls->pdata[i]);

		charts[i] = outcome ? outcome->chart : NULL;
	}
	return charts;
}
