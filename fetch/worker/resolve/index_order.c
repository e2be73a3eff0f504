/*
 * Since Go 1.19, sort.Sort is a pattern-defeating quicksort. This file makes
 * the same moves, but only in the part of the list that holds the tied
 * versions. It gives up where that part would be shuffled, which is an
 * arbitrary step, or would be partitioned around a repeated pivot.
 */
#include "fetch/worker/resolve/index_order.h"

#include "base/semver.h"

#include <glib.h>

/* A part of at most this size gets an insertion sort, which is stable. */
#define SHORT_PART 12
/* From this size on, the pivot is chosen from nine samples instead of three. */
#define LONG_PART 50
/* How many misplaced pairs are repaired in a long part that looks sorted. */
#define MAX_REPAIRS 5
/* Finding one median compares three pairs, and nine samples need four. */
#define ALL_PAIRS_OF_NINE 12
/* A partition is unbalanced if one side has less than this share. */
#define BALANCE_DIVISOR 8

struct item {
	struct semver version;
	int position; /* in the file */
	bool tied;
};

/* The run of items that is still to be sorted. */
struct part {
	struct item *items;
	size_t size;
	const struct item *previous; /* the pivot just before it, or NULL */
	bool scrambled; /* the partition that made it had to move items */
};

/* Helm sorts the highest version first. */
static bool precedes(const struct item *a, const struct item *b)
{
	return semver_compare(&a->version, &b->version) > 0;
}

static void exchange(struct item *a, struct item *b)
{
	struct item first = *a;

	*a = *b;
	*b = first;
}

/* Adds to *inversions each compared pair that was out of order. */
static struct item *median(struct item *a, struct item *b, struct item *c,
			   unsigned *inversions)
{
	struct item *samples[] = { a, b, c };

	for (unsigned step = 0; step < 3; step++) {
		struct item **pair = samples + step % 2;
		struct item *first = pair[0];

		if (precedes(pair[1], first)) {
			pair[0] = pair[1];
			pair[1] = first;
			++*inversions;
		}
	}
	return samples[1];
}

/* Samples the part at its quartiles. */
static size_t choose_pivot(const struct part *part, unsigned *inversions)
{
	struct item *samples[3];

	for (size_t i = 0; i < G_N_ELEMENTS(samples); i++) {
		struct item *at = part->items + part->size / 4 * (i + 1);

		samples[i] = part->size < LONG_PART
				     ? at
				     : median(at - 1, at, at + 1, inversions);
	}
	return median(samples[0], samples[1], samples[2], inversions) -
	       part->items;
}

static void reverse(const struct part *part)
{
	for (size_t i = 0; i < part->size / 2; i++)
		exchange(&part->items[i], &part->items[part->size - 1 - i]);
}

/* Exchanges item i with the one before it, if they are out of order. */
static bool repair_pair(const struct part *part, size_t i)
{
	if (i == 0 || i == part->size ||
	    !precedes(&part->items[i], &part->items[i - 1]))
		return false;
	exchange(&part->items[i], &part->items[i - 1]);
	return true;
}

/* Whether the part is sorted, after the few repairs that a long one gets. */
static bool try_to_finish(const struct part *part)
{
	for (size_t i = 1, repairs = 0; repairs < MAX_REPAIRS; repairs++) {
		while (i < part->size &&
		       !precedes(&part->items[i], &part->items[i - 1]))
			i++;
		if (i == part->size || part->size < LONG_PART)
			return i == part->size;

		for (size_t back = i; repair_pair(part, back);)
			back--;
		for (size_t ahead = i + 1; repair_pair(part, ahead);)
			ahead++;
	}
	return false;
}

/*
 * Hoare's partition, with the pivot held in the first place meanwhile. Items
 * equal to the pivot end up after it. Returns the pivot's final place.
 */
static size_t partition(struct part *part, size_t pivot)
{
	struct item *items = part->items;
	size_t low = 1, high = part->size - 1;

	exchange(&items[0], &items[pivot]);
	part->scrambled = false;
	while (low <= high) {
		if (precedes(&items[low], &items[0])) {
			low++;
		} else if (!precedes(&items[high], &items[0])) {
			high--;
		} else {
			exchange(&items[low++], &items[high--]);
			part->scrambled = true;
		}
	}
	exchange(&items[0], &items[high]);
	return high;
}

/*
 * Narrows a part to the side of its pivot that holds the tied items. Returns
 * false if Go would shuffle that side, as it does the larger side of an
 * unbalanced partition.
 */
static bool narrow(struct part *part, size_t pivot, const struct item *tied)
{
	bool is_before = precedes(tied, &part->items[pivot]);
	size_t from_pivot = part->size - pivot;
	bool is_larger = is_before == (pivot >= from_pivot);
	bool balanced = MIN(pivot, from_pivot) >= part->size / BALANCE_DIVISOR;

	/* Go sorts the smaller side by a new call, which starts afresh. */
	part->scrambled &= is_larger;
	part->size = is_before ? pivot : from_pivot - 1;
	if (!is_before) {
		part->previous = &part->items[pivot];
		part->items += pivot + 1;
	}
	return balanced || !is_larger || part->size <= SHORT_PART;
}

/* The first tied item in the sorted part, or NULL if that is not known. */
static const struct item *find_first(struct part part, const struct item *tied)
{
	while (part.size > SHORT_PART) {
		unsigned inversions = 0;
		size_t pivot = choose_pivot(&part, &inversions);

		if (inversions == ALL_PAIRS_OF_NINE) {
			reverse(&part);
			pivot = part.size - 1 - pivot;
			inversions = 0;
		}
		if (inversions == 0 && !part.scrambled && try_to_finish(&part))
			break;
		if (part.previous &&
		    !precedes(part.previous, &part.items[pivot]))
			return NULL;

		pivot = partition(&part, pivot);
		if (part.items[pivot].tied)
			return &part.items[pivot];
		if (!narrow(&part, pivot, tied))
			return NULL;
	}

	for (size_t i = 0; i < part.size; i++)
		if (part.items[i].tied)
			return &part.items[i];
	return NULL;
}

int index_order_first(const char *const *versions, const bool *tied,
		      size_t count)
{
	g_autofree struct item *items = g_new0(struct item, count);
	struct item sample = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (!semver_parse(versions[i], &items[i].version))
			return -1;
		items[i].position = (int)i;
		items[i].tied = tied[i];
		if (tied[i])
			sample = items[i];
	}

	const struct item *first = find_first(
		(struct part){ .items = items, .size = count }, &sample);
	return first ? first->position : -1;
}
