#include "fetch/protocol/chart.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct chart_state {
	struct chart chart;
	unsigned references;
	int lease;
	bool in_use;
	char *key;  /* NULL unless remembered */
	GList link; /* in remembered */
};

/* Guards remembered, and all of every chart_state but its chart. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GQueue remembered = G_QUEUE_INIT;

static struct chart_state *state_of(struct chart *chart)
{
	return (struct chart_state *)chart;
}

static void entry_clear(struct chart_entry *entry)
{
	g_free(entry->name);
	if (entry->children)
		g_ptr_array_unref(entry->children);
}

static void entry_free(void *entry)
{
	entry_clear(entry);
	g_free(entry);
}

struct chart *chart_new(int fd)
{
	struct chart_state *state = g_new0(struct chart_state, 1);

	state->chart.fd = fd;
	state->chart.root.children = g_ptr_array_new_with_free_func(entry_free);
	state->references = 1;
	state->lease = -1;
	state->in_use = true;
	return &state->chart;
}

struct chart *chart_ref(struct chart *chart)
{
	pthread_mutex_lock(&lock);
	state_of(chart)->references++;
	pthread_mutex_unlock(&lock);
	return chart;
}

void chart_unref(struct chart *chart)
{
	if (!chart)
		return;

	struct chart_state *state = state_of(chart);
	pthread_mutex_lock(&lock);
	bool last = --state->references == 0;
	if (last && state->key)
		g_queue_unlink(&remembered, &state->link);
	pthread_mutex_unlock(&lock);
	if (!last)
		return;

	g_free(chart->name);
	g_free(chart->version);
	g_free(chart->selected);
	g_free(chart->manifest);
	fd_close(&chart->fd);
	entry_clear(&chart->archive);
	entry_clear(&chart->root);
	fd_close(&state->lease);
	g_free(state->key);
	g_free(state);
}

struct chart *chart_new_packed(const char *name, const char *version,
			       const char *file_name, GBytes *archive,
			       GError **error)
{
	if (!path_is_name(file_name))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "\"%.200s\" cannot name a file", file_name);

	size_t size;
	const void *data = g_bytes_get_data(archive, &size);
	autofd int fd = memfd_create("chartfs-chart", MFD_CLOEXEC);
	if (fd < 0 || !fd_write_all(fd, data, size))
		return fail_errno_null(error, "cannot hold %s", file_name);

	struct chart *chart = chart_new(g_steal_fd(&fd));
	chart->name = g_strdup(name);
	chart->version = g_strdup(version);
	chart->selected = g_strdup(version);
	chart->manifest = g_strdup("");
	chart->digest = digest_of(data, size);
	chart->archive.name = g_strdup(file_name);
	chart->archive.size = size;
	chart->root.name = g_strdup(name);
	return chart;
}

/* The child called name, or NULL. Sets *position to where it belongs. */
static struct chart_entry *search(const GPtrArray *children, const char *name,
				  unsigned *position)
{
	unsigned low = 0;
	unsigned high = children->len;

	while (low < high) {
		unsigned middle = low + (high - low) / 2;
		struct chart_entry *child = children->pdata[middle];
		int order = strcmp(name, child->name);
		if (order == 0)
			return child;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	*position = low;
	return NULL;
}

const struct chart_entry *chart_entry_find(const struct chart_entry *directory,
					   const char *name)
{
	unsigned unused;

	return directory->children ? search(directory->children, name, &unused)
				   : NULL;
}

bool chart_add_file(struct chart *chart, const char *path, uint64_t offset,
		    uint64_t size)
{
	if (!path[0] || strlen(path) >= PATH_MAX)
		return false;

	g_auto(GStrv) names = g_strsplit(path, "/", -1);
	struct chart_entry *entry = &chart->root;
	for (char **name = names; *name; name++) {
		bool last = !name[1];
		GPtrArray *siblings = entry->children;
		unsigned position = 0;
		if (!siblings || !path_is_name(*name))
			return false;

		entry = search(siblings, *name, &position);
		if (entry && last)
			return false;
		if (entry)
			continue;

		entry = g_new0(struct chart_entry, 1);
		entry->name = g_strdup(*name);
		if (!last)
			entry->children =
				g_ptr_array_new_with_free_func(entry_free);
		g_ptr_array_insert(siblings, (int)position, entry);
	}
	entry->offset = offset;
	entry->size = size;
	return true;
}

static bool copy_content(const struct chart *chart,
			 const struct chart_entry *entry, int to)
{
	char buffer[32768];

	for (uint64_t done = 0; done < entry->size;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(chart->fd, buffer,
			      MIN(sizeof(buffer), entry->size - done),
			      (off_t)(entry->offset + done)));
		if (got == 0)
			errno = EIO;
		if (got <= 0 || !fd_write_all(to, buffer, got))
			return false;
		done += got;
	}
	return true;
}

static bool write_file(const struct chart *chart,
		       const struct chart_entry *entry, int directory,
		       const char *name, GError **error)
{
	autofd int fd = openat(directory, name,
			       O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	/* Network filesystems report a full disk only on closing. */
	if (fd < 0 || !copy_content(chart, entry, fd) ||
	    close(g_steal_fd(&fd)) < 0)
		return fail_errno(error, "cannot write %s", entry->name);
	return true;
}

bool chart_write(const struct chart *chart, const struct chart_entry *entry,
		 int directory, const char *name, GError **error)
{
	if (!entry->children)
		return write_file(chart, entry, directory, name, error);

	if (mkdirat(directory, name, 0755) < 0)
		return fail_errno(error, "cannot create %s", entry->name);

	autofd int fd = openat(directory, name,
			       O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return fail_errno(error, "cannot enter %s", entry->name);

	for (unsigned i = 0; i < entry->children->len; i++) {
		const struct chart_entry *child = entry->children->pdata[i];
		if (!chart_write(chart, child, fd, child->name, error))
			return false;
	}
	return true;
}

/* If an eviction has got in first, so be it: the chart has its own copy. */
static void apply_lease_locked(const struct chart_state *state)
{
	if (state->lease >= 0)
		flock(state->lease,
		      state->in_use ? LOCK_SH | LOCK_NB : LOCK_UN);
}

void chart_set_in_use(struct chart *chart, bool in_use)
{
	struct chart_state *state = state_of(chart);

	pthread_mutex_lock(&lock);
	if (state->in_use != in_use) {
		state->in_use = in_use;
		apply_lease_locked(state);
	}
	pthread_mutex_unlock(&lock);
}

void chart_set_lease(struct chart *chart, int lease)
{
	struct chart_state *state = state_of(chart);

	pthread_mutex_lock(&lock);
	int earlier = state->lease;
	state->lease = lease;
	apply_lease_locked(state);
	pthread_mutex_unlock(&lock);
	fd_close(&earlier);
}

void chart_close_files(struct chart *chart)
{
	chart_set_lease(chart, -1);
	fd_close(&chart->fd);
}

void chart_remember(struct chart *chart, const char *key)
{
	struct chart_state *state = state_of(chart);

	pthread_mutex_lock(&lock);
	state->key = g_strdup(key);
	state->link.data = state;
	g_queue_push_tail_link(&remembered, &state->link);
	pthread_mutex_unlock(&lock);
}

GPtrArray *chart_recall(const char *key)
{
	GPtrArray *charts =
		g_ptr_array_new_with_free_func((GDestroyNotify)chart_unref);

	pthread_mutex_lock(&lock);
	for (GList *link = remembered.head; link; link = link->next) {
		struct chart_state *state = link->data;
		if (strcmp(state->key, key) == 0) {
			state->references++;
			g_ptr_array_add(charts, &state->chart);
		}
	}
	pthread_mutex_unlock(&lock);
	return charts;
}
