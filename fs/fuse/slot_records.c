/* Saves slots and their contents in records, and restores them. */
#include "fs/fuse/slot_private.h"

#include "base/guard.h"
#include "fs/fuse/chart_variant.h"

/* What the slot's type has saved. The record has the slot's id. */
#define SUBJECT_TYPE "v"

/* The identity, the ids of the charts' records, and what the type has saved. */
#define CONTENT_TYPE "(ayatmv)"

/* The process, not_before, is_build, the content's id and its generation. */
#define READER_TYPE "(ixbtt)"

/*
 * The path, the content's id and generation, was_read, failure, backoff_end,
 * evicted_identity and the readers.
 */
#define SLOT_TYPE "(ayttbixmaya" READER_TYPE ")"
#define SLOT_FORMAT "(^ayttbixm^aya" READER_TYPE ")"

uint64_t slot_id(const struct slot *slot)
{
	return slot ? record_id(slot->subject_record) : 0;
}

static void save_content(const struct slot_type *type,
			 struct slot_content *content)
{
	GVariantBuilder charts;
	int fd = -1;

	g_variant_builder_init(&charts, G_VARIANT_TYPE("at"));
	content->chart_records = g_new0(struct record *, content->charts->len);
	for (unsigned i = 0; i < content->charts->len; i++) {
		const struct chart *chart = content->charts->pdata[i];
		struct record **record = &content->chart_records[i];

		record_write_value(record, RECORD_CHART, 0,
				   chart_to_variant(chart));
		record_keep_fd(*record, chart->fd);
		g_variant_builder_add(&charts, "t", record_id(*record));
	}

	GVariant *data = type->save_data ? type->save_data(content, &fd) : NULL;
	record_write_value(
		&content->record, RECORD_CONTENT, 0,
		g_variant_new("(^ayatmv)", content->identity, &charts, data));
	record_keep_fd(content->record, fd);
}

void slot_content_drop_records(struct slot_content *content)
{
	record_drop(&content->record);
	for (unsigned i = 0; content->chart_records && i < content->charts->len;
	     i++)
		record_drop(&content->chart_records[i]);
	g_free(content->chart_records);
}

static uint64_t content_id(const struct slot_content *content)
{
	return content ? record_id(content->record) : 0;
}

void slot_save(struct slot *slot)
{
	const struct slot_type *type = slot->table->type;
	GVariantBuilder readers;

	if (!records_are_kept())
		return;
	if (!slot->subject_record)
		record_write_value(&slot->subject_record, RECORD_SUBJECT, 0,
				   g_variant_new_variant(
					   type->save_subject(slot->subject)));
	if (slot->content && !slot->content->record &&
	    !slot->content->chart_records)
		save_content(type, slot->content);

	g_variant_builder_init(&readers, G_VARIANT_TYPE("a" READER_TYPE));
	for (unsigned i = 0; i < slot->readers->len; i++) {
		const struct reader *reader = reader_at(slot, i);

		g_variant_builder_add(&readers, READER_TYPE, reader->process,
				      reader->not_before, reader->is_build,
				      content_id(reader->content),
				      reader->generation);
	}
	record_write_value(&slot->record, RECORD_SLOT, slot_id(slot),
			   g_variant_new(SLOT_FORMAT, slot->path,
					 content_id(slot->content),
					 slot->generation, slot->was_read,
					 slot->failure, slot->backoff_end,
					 slot->evicted_identity, &readers));
}

static GHashTable *table_by_id(GDestroyNotify free_value)
{
	return g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free,
				     free_value);
}

static void insert_by_id(GHashTable *table, uint64_t id, void *value)
{
	g_hash_table_insert(table, g_memdup2(&id, sizeof(id)), value);
}

static bool restore_charts(struct slot_content *content, GVariantIter *ids)
{
	content->chart_records =
		g_new0(struct record *, g_variant_iter_n_children(ids));
	for (uint64_t id; g_variant_iter_next(ids, "t", &id);) {
		struct record *record = record_take(RECORD_CHART, id);
		if (!record)
			return false;

		g_autoptr(GVariant) saved = record_value(record, CHART_TYPE);
		struct chart *chart =
			chart_from_variant(saved, record_take_fd(record));
		if (!chart) {
			record_drop(&record);
			return false;
		}
		content->chart_records[content->charts->len] = record;
		g_ptr_array_add(content->charts, chart);
	}
	return true;
}

static void restore_content(struct slots *slots, struct record *record)
{
	g_autoptr(GVariant) saved = record_value(record, CONTENT_TYPE);
	g_autoptr(GVariantIter) charts = NULL;
	g_autoptr(GVariant) data = NULL;
	const char *identity;
	g_variant_get(saved, "(^&ayatmv)", &identity, &charts, &data);

	g_autoptr(slot_content_t) content = slot_content_new(identity);
	content->record = record;
	if (restore_charts(content, charts) &&
	    (!data ||
	     slots->type->restore_data(content, data, record_take_fd(record))))
		insert_by_id(slots->restored_contents, record_id(record),
			     g_steal_pointer(&content));
}

/* They all count as just renewed, and the next sweep finds those that have
 * gone. */
static void restore_readers(struct slot *slot, GVariantIter *saved)
{
	struct reader reader = { .renewed = g_get_monotonic_time() };
	gboolean is_build;
	uint64_t content;

	while (g_variant_iter_next(saved, READER_TYPE, &reader.process,
				   &reader.not_before, &is_build, &content,
				   &reader.generation)) {
		reader.is_build = is_build;
		reader.content =
			slots_find_restored_content(slot->table, content);
		g_array_append_val(slot->readers, reader);
	}
}

static void restore_fields(struct slot *slot)
{
	g_autoptr(GVariant) saved = record_value(slot->record, SLOT_TYPE);
	g_autoptr(GVariantIter) readers = NULL;
	gboolean was_read;
	uint64_t content;

	g_variant_get(saved, SLOT_FORMAT, &slot->path, &content,
		      &slot->generation, &was_read, &slot->failure,
		      &slot->backoff_end, &slot->evicted_identity, &readers);
	slot->was_read = was_read;
	slot->touched = g_get_monotonic_time();
	slot->content = slots_find_restored_content(slot->table, content);
	restore_readers(slot, readers);

	/* The next fetch must not pass other content off as this generation. */
	if (content && !slot->content)
		slot->generation = 0;
}

static void *restore_subject(const struct slot_type *type,
			     struct record *record)
{
	g_autoptr(GVariant) boxed = record_value(record, SUBJECT_TYPE);
	g_autoptr(GVariant) saved = g_variant_get_variant(boxed);

	return type->restore_subject(saved);
}

static void restore_slot(struct slots *slots, struct record *record)
{
	struct record *subject_record =
		record_take(RECORD_SUBJECT, record_id(record));
	void *subject = subject_record
				? restore_subject(slots->type, subject_record)
				: NULL;
	if (!subject) {
		record_drop(&record);
		record_drop(&subject_record);
		return;
	}

	struct slot *slot = slot_new(slots, NULL, subject);
	slot->record = record;
	slot->subject_record = subject_record;
	restore_fields(slot);
	insert_by_id(slots->restored, slot_id(slot), slot);
	if (slot->generation != 0)
		slots_insert_locked(slots, slot_ref(slot));
	else if (slot->evicted_identity && slot->readers->len > 0)
		g_queue_push_tail(&slots->evicted, slot_ref(slot));
}

void slots_restore(struct slots *slots)
{
	g_autoptr(GPtrArray) contents = records_take(RECORD_CONTENT);
	g_autoptr(GPtrArray) records = records_take(RECORD_SLOT);

	guard(&slots->lock);
	slots->restored = table_by_id((GDestroyNotify)slot_unref);
	slots->restored_contents =
		table_by_id((GDestroyNotify)slot_content_unref);
	for (unsigned i = 0; i < contents->len; i++)
		restore_content(slots, contents->pdata[i]);
	for (unsigned i = 0; i < records->len; i++)
		restore_slot(slots, records->pdata[i]);
}

struct slot *slots_find_restored(struct slots *slots, uint64_t id)
{
	struct slot *slot = g_hash_table_lookup(slots->restored, &id);

	return slot ? slot_ref(slot) : NULL;
}

struct slot_content *slots_find_restored_content(struct slots *slots,
						 uint64_t id)
{
	struct slot_content *content =
		g_hash_table_lookup(slots->restored_contents, &id);

	return content ? g_atomic_rc_box_acquire(content) : NULL;
}

void slots_end_restore(struct slots *slots)
{
	g_clear_pointer(&slots->restored, g_hash_table_unref);
	g_clear_pointer(&slots->restored_contents, g_hash_table_unref);
}
