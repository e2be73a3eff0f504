#include "fetch/protocol/snapshot.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/*
 * A file can change again without its times changing, until the filesystem's
 * clock moves on. The coarsest such clock ticks every two seconds.
 */
#define SETTLE_SECONDS 3

struct record {
	enum file_query query;
	char *asked;
	struct file_result result;

	/* The parent's. */
	struct stat st;
	bool was_read;
	uint64_t limit;	      /* that the read was under */
	struct digest digest; /* of what was read */
	int settled;	      /* atomic: any change since would show in st */
};

struct snapshot {
	char *root;
	GTree *records; /* a set of struct record * */

	/* The parent's. */
	struct limits limits;
	uint64_t size;

	/* The worker's: records that stand in for answers. */
	GPtrArray *lacking;
};

static void record_clear(struct record *record)
{
	g_free(record->asked);
	g_free(record->result.path);
	g_free(record->result.problem);
	g_clear_pointer(&record->result.bytes, g_bytes_unref);
}

static void record_free(void *data)
{
	record_clear(data);
	g_free(data);
}

static int compare_records(const void *first, const void *second,
			   G_GNUC_UNUSED void *data)
{
	const struct record *a = first;
	const struct record *b = second;

	return strcmp(a->asked, b->asked) ?: (int)a->query - (int)b->query;
}

static struct record *find(const struct snapshot *snapshot,
			   enum file_query query, const char *path)
{
	const struct record key = { query, .asked = (char *)path };

	return g_tree_lookup(snapshot->records, &key);
}

static struct record *add(struct snapshot *snapshot, enum file_query query,
			  const char *path)
{
	struct record *record = g_new0(struct record, 1);

	record->query = query;
	record->asked = g_strdup(path);
	g_tree_replace(snapshot->records, record, record);
	return record;
}

struct snapshot *snapshot_new(const char *root, const struct limits *limits)
{
	struct snapshot *snapshot = g_new0(struct snapshot, 1);

	snapshot->root = g_strdup(root);
	snapshot->records =
		g_tree_new_full(compare_records, NULL, record_free, NULL);
	snapshot->lacking = g_ptr_array_new();
	if (limits)
		snapshot->limits = *limits;
	return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
	if (!snapshot)
		return;
	g_free(snapshot->root);
	g_tree_unref(snapshot->records);
	g_ptr_array_unref(snapshot->lacking);
	g_free(snapshot);
}

static enum file_type type_of(mode_t mode)
{
	if (S_ISREG(mode))
		return FILE_REGULAR;
	if (S_ISDIR(mode))
		return FILE_DIRECTORY;
	return S_ISLNK(mode) ? FILE_LINK : FILE_SPECIAL;
}

static void refuse(struct file_result *result, int code)
{
	result->type = FILE_REFUSED;
	result->problem = g_strdup(code == EXDEV ? "leads outside the work tree"
						 : g_strerror(code));
	g_clear_pointer(&result->path, g_free);
}

/* Fills in all but the bytes. Returns a descriptor (O_PATH), or -1. */
static int locate(struct record *record, const struct worktree *tree,
		  const struct visit *visit)
{
	struct file_result *result = &record->result;
	autofd int fd = -1;

	if (visit->refused) {
		errno = EPERM;
	} else if (record->query == ASK_GIT_CONFIG) {
		fd = worktree_open_git_config(tree);
		errno = ENOENT;
	} else {
		fd = worktree_open(tree, record->asked, &result->path);
	}

	if (fd >= 0 && fstat(fd, &record->st) == 0)
		result->type = type_of(record->st.st_mode);
	else if (errno == ENOENT)
		result->type = FILE_MISSING;
	else
		refuse(result, errno);
	return g_steal_fd(&fd);
}

static int compare_entries(const void *a, const void *b)
{
	return strcmp(*(char *const *)a + 1, *(char *const *)b + 1);
}

static char *describe_entry(DIR *directory, const struct dirent *entry)
{
	struct stat st = { .st_mode = DTTOIF(entry->d_type) };

	if (entry->d_type == DT_UNKNOWN)
		fstatat(dirfd(directory), entry->d_name, &st,
			AT_SYMLINK_NOFOLLOW);
	return g_strdup_printf("%c%s", type_of(st.st_mode), entry->d_name);
}

/* Fails like fd_read_all(); limit counts entries. */
static GBytes *read_entries(const struct worktree *tree, int fd, uint64_t limit)
{
	DIR *directory = opendir(fd_path(fd).text);
	if (!directory)
		return NULL;

	g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
	const struct dirent *entry;
	while (errno = 0, entries->len <= limit && (entry = readdir(directory)))
		if (strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0 &&
		    !worktree_is_projected(tree, entry->d_ino))
			g_ptr_array_add(entries,
					describe_entry(directory, entry));

	int code = entries->len > limit ? EFBIG : errno;
	closedir(directory);
	errno = code;
	if (code)
		return NULL;

	GString *text = g_string_new(NULL);
	g_ptr_array_sort(entries, compare_entries);
	for (unsigned i = 0; i < entries->len; i++)
		g_string_append_c(g_string_append(text, entries->pdata[i]), 0);
	return g_string_free_to_bytes(text);
}

static GBytes *read_bytes(const struct record *record,
			  const struct worktree *tree, int located)
{
	if (record->query == ASK_ENTRIES)
		return read_entries(tree, located, record->limit);
	if ((uint64_t)record->st.st_size > record->limit) {
		errno = EFBIG;
		return NULL;
	}

	autofd int fd =
		open(fd_path(located).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	return fd < 0 ? NULL : fd_read_all(fd, record->limit);
}

/* Returns the name of the limit. */
static const char *choose_limit(const struct snapshot *snapshot,
				struct record *record)
{
	const struct limits *limits = &snapshot->limits;
	bool manifest = record->query != ASK_CONTENT;
	uint64_t left = limits->unpacked_size -
			MIN(snapshot->size, limits->unpacked_size);

	if (record->query == ASK_ENTRIES) {
		record->limit = limits->file_count;
		return "file-count";
	}
	record->limit = manifest ? limits->manifest_size : limits->archive_size;
	if (record->limit <= left)
		return manifest ? "manifest-size" : "archive-size";
	record->limit = left;
	return "unpacked-size";
}

/* To be asked before the read that it vouches for. */
static bool is_settled(const struct stat *st)
{
	time_t now = g_get_real_time() / G_USEC_PER_SEC;

	return st->st_ctim.tv_sec + SETTLE_SECONDS <= now;
}

static void fill(struct snapshot *snapshot, struct record *record,
		 const struct worktree *tree, const struct visit *visit)
{
	struct file_result *result = &record->result;
	autofd int fd = locate(record, tree, visit);
	enum file_type readable =
		record->query == ASK_ENTRIES ? FILE_DIRECTORY : FILE_REGULAR;
	if (record->query == ASK_TYPE || result->type != readable)
		return;

	const char *limit = choose_limit(snapshot, record);
	record->was_read = true;
	record->settled = is_settled(&record->st);
	result->bytes = read_bytes(record, tree, fd);
	if (result->bytes) {
		record->digest = digest_of_bytes(result->bytes);
		snapshot->size += g_bytes_get_size(result->bytes);
	} else if (errno == EFBIG) {
		result->type = FILE_TOO_LARGE;
		result->problem = g_strdup_printf("passes the limit %s", limit);
	} else {
		/* It may have been a passing fault, so it is tried again. */
		record->settled = false;
		refuse(result, errno);
	}
}

void snapshot_take(struct snapshot *snapshot, const struct worktree *tree,
		   enum file_query query, const char *path)
{
	g_auto(visit_t) visit = worktree_visit(tree);

	fill(snapshot, add(snapshot, query, path), tree, &visit);
}

bool snapshot_take_all(struct snapshot *snapshot, const struct worktree *tree,
		       GVariant *queries)
{
	g_auto(visit_t) visit = worktree_visit(tree);
	bool progress = false;
	GVariantIter iterator;
	unsigned query;
	const char *path;

	g_variant_iter_init(&iterator, queries);
	while (g_variant_iter_next(&iterator, "(u^&ay)", &query, &path)) {
		if (query >= ASK_COUNT || find(snapshot, query, path))
			continue;
		fill(snapshot, add(snapshot, query, path), tree, &visit);
		progress = true;
	}
	return progress;
}

GVariant *snapshot_to_variant(const struct snapshot *snapshot)
{
	g_autoptr(GBytes) none = g_bytes_new(NULL, 0);
	GVariantBuilder results;

	g_variant_builder_init(&results, G_VARIANT_TYPE("a(uayyayayay)"));
	for (GTreeNode *node = g_tree_node_first(snapshot->records); node;
	     node = g_tree_node_next(node)) {
		const struct record *record = g_tree_node_key(node);
		const struct file_result *result = &record->result;

		g_variant_builder_add(
			&results, "(u^ayy^ay^ay@ay)", record->query,
			record->asked, result->type, result->path ?: "",
			result->problem ?: "",
			g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING,
						 result->bytes ?: none, true));
	}
	return g_variant_new("(^aya(uayyayayay))", snapshot->root, &results);
}

void snapshot_seal(struct snapshot *snapshot)
{
	for (GTreeNode *node = g_tree_node_first(snapshot->records); node;
	     node = g_tree_node_next(node)) {
		struct record *record = g_tree_node_key(node);

		g_clear_pointer(&record->result.bytes, g_bytes_unref);
	}
}

static bool same_stamp(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino &&
	       a->st_size == b->st_size &&
	       a->st_mtim.tv_sec == b->st_mtim.tv_sec &&
	       a->st_mtim.tv_nsec == b->st_mtim.tv_nsec &&
	       a->st_ctim.tv_sec == b->st_ctim.tv_sec &&
	       a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

/* Whether a second read, of now, comes out as that of record did. */
static bool reads_the_same(const struct record *record, struct record *now,
			   const struct worktree *tree, int fd)
{
	now->limit = record->limit;

	g_autoptr(GBytes) bytes = read_bytes(now, tree, fd);
	if (!bytes)
		return record->result.type ==
		       (errno == EFBIG ? FILE_TOO_LARGE : FILE_REFUSED);

	struct digest digest = digest_of_bytes(bytes);
	return digest_equal(&digest, &record->digest);
}

static bool still_holds(struct record *record, struct record *now,
			const struct worktree *tree, const struct visit *visit)
{
	const struct file_result *result = &record->result;
	autofd int fd = locate(now, tree, visit);

	if (result->path && g_strcmp0(now->result.path, result->path) != 0)
		return false;
	if (!record->was_read)
		return now->result.type == result->type;
	if (fd < 0 || !same_stamp(&now->st, &record->st))
		return false;
	if (g_atomic_int_get(&record->settled))
		return true;

	bool settled = is_settled(&now->st) && result->type != FILE_REFUSED;
	if (!reads_the_same(record, now, tree, fd))
		return false;
	g_atomic_int_set(&record->settled, settled);
	return true;
}

bool snapshot_is_current(struct snapshot *snapshot, const struct worktree *tree)
{
	g_auto(visit_t) visit = worktree_visit(tree);
	bool current = strcmp(snapshot->root, tree->path) == 0;

	for (GTreeNode *node = g_tree_node_first(snapshot->records);
	     node && current; node = g_tree_node_next(node)) {
		struct record *record = g_tree_node_key(node);
		struct record now = { record->query,
				      .asked = g_strdup(record->asked) };

		current = still_holds(record, &now, tree, &visit);
		record_clear(&now);
	}
	return current;
}

struct snapshot *snapshot_from_variant(GVariant *value)
{
	g_autoptr(GVariantIter) results = NULL;
	const char *root, *asked, *path, *problem;
	unsigned query;
	uint8_t type;
	GVariant *bytes;

	g_variant_get(value, "(^&aya(uayyayayay))", &root, &results);
	struct snapshot *snapshot = snapshot_new(root, NULL);
	/* g_variant_iter_loop() would free what "^&ay" has only borrowed. */
	while (g_variant_iter_next(results, "(u^&ayy^&ay^&ay@ay)", &query,
				   &asked, &type, &path, &problem, &bytes)) {
		add(snapshot, query, asked)->result = (struct file_result){
			.type = type,
			.path = type == FILE_REFUSED ? NULL : g_strdup(path),
			.problem = g_strdup(problem),
			.bytes = g_variant_get_data_as_bytes(bytes),
		};
		g_variant_unref(bytes);
	}
	return snapshot;
}

const struct file_result *snapshot_ask(struct snapshot *snapshot,
				       enum file_query query, const char *path)
{
	struct record *record = find(snapshot, query, path);

	if (!record) {
		record = add(snapshot, query, path);
		record->result.type = FILE_MISSING;
		record->result.path = g_strdup(path);
		g_ptr_array_add(snapshot->lacking, record);
	}
	return &record->result;
}

bool snapshot_is_whole(const struct snapshot *snapshot)
{
	return snapshot->lacking->len == 0;
}

GVariant *snapshot_queries(const struct snapshot *snapshot)
{
	GVariantBuilder queries;

	g_variant_builder_init(&queries, G_VARIANT_TYPE(QUERIES_TYPE));
	for (unsigned i = 0; i < snapshot->lacking->len; i++) {
		const struct record *record = snapshot->lacking->pdata[i];

		g_variant_builder_add(&queries, "(u^ay)", record->query,
				      record->asked);
	}
	return g_variant_builder_end(&queries);
}

char *snapshot_join(const struct snapshot *snapshot, const char *directory,
		    const char *path)
{
	return worktree_join(snapshot->root, directory, path);
}

bool file_result_expect(const struct file_result *result, enum file_type type,
			const char *path, GError **error)
{
	if (result->type == type)
		return true;
	if (result->type == FILE_MISSING)
		return fail(error, CHARTFS_ERROR_INVALID, "%s does not exist",
			    path);
	if (result->type == FILE_REFUSED)
		return fail(error, CHARTFS_ERROR_DENIED, "%s: %s", path,
			    result->problem);
	if (result->type == FILE_TOO_LARGE)
		return fail(error, CHARTFS_ERROR_TOO_LARGE, "%s: %s", path,
			    result->problem);
	return fail(error, CHARTFS_ERROR_INVALID, "%s is not a %s", path,
		    type == FILE_DIRECTORY ? "directory" : "regular file");
}

const char *file_result_next_entry(const struct file_result *result,
				   const char *previous)
{
	size_t size = 0;
	const char *entries =
		result->bytes ? g_bytes_get_data(result->bytes, &size) : NULL;
	size_t offset =
		previous ? previous - entries + strlen(previous) + 1 : 0;

	return offset < size ? entries + offset : NULL;
}
