#include "fs/projection/renders.h"

#include "base/guard.h"

#include <string.h>

/* More than the applications of one repo-server. Each takes 220 bytes. */
#define MAX_RENDERS 16384

/* The latest render of one application at one commit. */
struct render {
	struct digest key;
	pid_t process;
	int64_t not_before;
	GList in_order;
	struct record *record;
};

/* The layout of a RECORD_RENDER. */
struct saved_render {
	struct digest key;
	int64_t process;
	int64_t not_before;
};

struct renders {
	GMutex lock;	    /* guards the rest, and every render */
	GHashTable *by_key; /* owns each struct render */
	GQueue order;	    /* the least recently seen first */
};

static unsigned hash_key(const void *key)
{
	unsigned hash;

	memcpy(&hash, key, sizeof(hash));
	return hash;
}

static gboolean equal_keys(const void *a, const void *b)
{
	return digest_equal(a, b);
}

static void render_free(void *data)
{
	struct render *render = data;

	record_drop(&render->record);
	g_free(render);
}

static void save(struct render *render)
{
	const struct saved_render saved = { render->key, render->process,
					    render->not_before };

	record_write(&render->record, RECORD_RENDER, 0, &saved, sizeof(saved));
}

struct renders *renders_new(void)
{
	struct renders *renders = g_new0(struct renders, 1);

	g_mutex_init(&renders->lock);
	renders->by_key =
		g_hash_table_new_full(hash_key, equal_keys, NULL, render_free);
	return renders;
}

void renders_free(struct renders *renders)
{
	g_hash_table_unref(renders->by_key);
	g_mutex_clear(&renders->lock);
	g_free(renders);
}

static struct render *add_locked(struct renders *renders,
				 const struct digest *key, pid_t process)
{
	if (renders->order.length >= MAX_RENDERS) {
		struct render *oldest =
			g_queue_pop_head_link(&renders->order)->data;

		g_hash_table_remove(renders->by_key, &oldest->key);
	}

	struct render *render = g_new0(struct render, 1);
	render->key = *key;
	render->process = process;
	render->in_order.data = render;
	g_hash_table_insert(renders->by_key, &render->key, render);
	return render;
}

void renders_restore(struct renders *renders)
{
	g_autoptr(GPtrArray) records = records_take(RECORD_RENDER);

	guard(&renders->lock);
	for (unsigned i = 0; i < records->len; i++) {
		const struct saved_render *saved =
			record_data(records->pdata[i]);
		struct render *render =
			add_locked(renders, &saved->key, (pid_t)saved->process);

		render->not_before = saved->not_before;
		render->record = records->pdata[i];
		g_queue_push_tail_link(&renders->order, &render->in_order);
	}
}

int64_t renders_note(struct renders *renders, const struct caller *caller,
		     const char *source)
{
	const struct build_facts *build = &caller->build;
	if (!build->is_render || (!build->names_commit && !source))
		return 0;

	g_autofree char *text =
		g_strdup_printf("%u %s %s", caller->uid,
				digest_hex(&build->render).text, source ?: "");
	struct digest key = digest_of(text, strlen(text));

	guard(&renders->lock);
	struct render *render = g_hash_table_lookup(renders->by_key, &key);
	if (render)
		g_queue_unlink(&renders->order, &render->in_order);
	else
		render = add_locked(renders, &key, build->process);
	g_queue_push_tail_link(&renders->order, &render->in_order);

	bool repeats = render->process != build->process;
	if (repeats) {
		render->process = build->process;
		render->not_before = build->seen;
	}
	if (repeats || !render->record)
		save(render);
	return render->not_before;
}

bool renders_add_reader(struct renders *renders, const struct caller *caller,
			const char *source, struct slot *slot)
{
	if (!caller->build.process)
		return slot_add_reader(slot, caller->process);
	return slot_add_build(slot, caller->build.process,
			      renders_note(renders, caller, source));
}
