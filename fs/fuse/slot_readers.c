/* The readers of a slot: which process is shown which content. */
#include "fs/fuse/slot_private.h"

#include "base/guard.h"
#include "base/timing.h"
#include "fs/fuse/caller.h"

static void reader_clear(void *data)
{
	struct reader *reader = data;

	g_clear_pointer(&reader->content, slot_content_unref);
}

GArray *readers_new(void)
{
	GArray *readers = g_array_new(false, false, sizeof(struct reader));

	g_array_set_clear_func(readers, reader_clear);
	return readers;
}

static void remove_at(struct slot *slot, unsigned index)
{
	g_array_remove_index_fast(slot->readers, index);
	slot_save(slot);
}

void readers_prune(struct slot *slot, int64_t now)
{
	for (unsigned i = slot->readers->len; i-- > 0;)
		if (now - reader_at(slot, i)->renewed > READER_TIMEOUT ||
		    !process_may_be_running(reader_at(slot, i)->process))
			remove_at(slot, i);
}

void readers_remove(struct slot *slot, pid_t process)
{
	for (unsigned i = slot->readers->len; i-- > 0;)
		if (reader_at(slot, i)->process == process)
			remove_at(slot, i);
}

struct reader *readers_find(const struct slot *slot, pid_t process)
{
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->process == process)
			return reader_at(slot, i);
	return NULL;
}

struct slot_content *readers_content(const struct slot *slot,
				     uint64_t generation)
{
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->generation == generation)
			return reader_at(slot, i)->content;
	return NULL;
}

/* Ends a reader's wait, unless content is NULL. */
static void show(struct reader *reader, struct slot_content *content,
		 uint64_t generation)
{
	if (!content)
		return;
	reader->content = g_atomic_rc_box_acquire(content);
	reader->generation = generation;
}

void readers_show_latest(struct slot *slot, int64_t not_before)
{
	for (unsigned i = 0; i < slot->readers->len; i++) {
		struct reader *reader = reader_at(slot, i);

		if (!reader->content && reader->not_before <= not_before)
			show(reader, slot->content, slot->generation);
	}
	slot_save(slot);
}

uint64_t slot_generation(struct slot *slot, pid_t process)
{
	guard(&slot->table->lock);
	const struct reader *reader = readers_find(slot, process);

	return reader && reader->content ? reader->generation
					 : slot->generation;
}

bool slot_is_uniform(struct slot *slot)
{
	guard(&slot->table->lock);
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->generation != slot->generation)
			return false;
	return true;
}

/* Renews process if it is a reader, or else prunes before it is added. */
static struct reader *renew(struct slot *slot, pid_t process)
{
	int64_t now = g_get_monotonic_time();
	struct reader *reader = readers_find(slot, process);

	if (reader)
		reader->renewed = now;
	else
		readers_prune(slot, now);
	return reader;
}

/* The new reader is waiting. The result lasts until the readers change. */
static struct reader *add(struct slot *slot, pid_t process, int64_t not_before)
{
	const struct reader added = { .process = process,
				      .renewed = g_get_monotonic_time(),
				      .not_before = not_before };

	g_array_append_val(slot->readers, added);
	return reader_at(slot, slot->readers->len - 1);
}

static bool join_locked(struct slot *slot, pid_t process, uint64_t generation)
{
	struct reader *reader = renew(slot, process);

	if (!reader) {
		reader = add(slot, process, 0);
		show(reader, readers_content(slot, generation), generation);
		slot_save(slot);
	}
	slot->touched = reader->renewed;
	return reader->content != NULL;
}

bool slot_add_reader(struct slot *slot, pid_t process)
{
	guard(&slot->table->lock);
	return join_locked(slot, process, slot->generation);
}

bool slot_join(struct slot *slot, pid_t process, uint64_t generation)
{
	guard(&slot->table->lock);
	return join_locked(slot, process, generation);
}

bool slot_add_build(struct slot *slot, pid_t process, int64_t not_before)
{
	guard(&slot->table->lock);
	struct reader *reader = renew(slot, process);

	if (!reader)
		reader = add(slot, process, not_before);
	if (!reader->is_build) {
		reader->is_build = true;
		slot_save(slot);
	}
	slot->touched = reader->renewed;
	return reader->content != NULL;
}

void slot_keep(struct slot *slot, pid_t process)
{
	guard(&slot->table->lock);
	if (!renew(slot, process)) {
		show(add(slot, process, 0), slot->content, slot->generation);
		slot_save(slot);
	}
}
