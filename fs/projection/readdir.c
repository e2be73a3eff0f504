/* Which projections a directory lists, and to whom: the answers to OPENDIR. */
#include "base/path.h"
#include "fs/projection/private.h"

#include <errno.h>
#include <fcntl.h>

/* An OPENDIR on its way. Once parked, it holds a reference to the node. */
struct opendir_request {
	struct projection *projection;
	struct node *node;
	struct caller caller;
	char *chart; /* if the node is a charts/ */
	list_callback *done;
};

static void opendir_request_free(void *data)
{
	struct opendir_request *request = data;

	node_unref(request->node);
	g_free(request->chart);
	g_free(request);
}

static struct dirents *start_listing(const struct node *node)
{
	return dirents_new(node->real ? node->ino
				      : node->projected->status.st_ino);
}

static void list_members(fuse_req_t req, struct node *node, list_callback *done)
{
	g_auto(content_t) content = projected_file_content(node->projected);
	if (!content.entry) {
		fuse_reply_err(req, ESTALE);
		return;
	}

	struct dirents *entries = start_listing(node);
	for (unsigned i = 0; i < content.entry->children->len; i++) {
		const struct chart_entry *child =
			content.entry->children->pdata[i];

		dirents_add(entries, child->name,
			    child->children ? S_IFDIR : S_IFREG,
			    projected_inode(node->id, child->name,
					    node->projected->generation));
	}
	done(req, node, entries);
}

static void add_archives(const struct opendir_request *request, bool loader,
			 struct dirents *entries)
{
	g_autoptr(slot_t) slot = helm_projection_listed(
		request->projection->helm, &request->caller, request->chart,
		loader);
	if (!slot)
		return;

	uint64_t generation =
		slot_generation(slot, caller_reader(&request->caller));
	g_autoptr(slot_content_t) content = slot_read(slot, generation);
	for (unsigned i = 0; content && i < content->charts->len; i++) {
		const struct chart *chart = content->charts->pdata[i];

		dirents_add(entries, chart->archive.name, S_IFREG,
			    projected_inode(request->node->id,
					    chart->archive.name, generation));
	}
}

/* Helm must find nothing else here, as it would load that too. */
static void list_for_loader(fuse_req_t req, void *data)
{
	const struct opendir_request *request = data;
	struct dirents *entries = start_listing(request->node);

	add_archives(request, true, entries);
	request->done(req, request->node, entries);
}

static void add_served(const struct opendir_request *request, const char *path,
		       struct dirents *entries)
{
	kustomize_projection_list(&request->projection->kustomize,
				  &request->caller, path, request->node->id,
				  entries);
	if (request->chart && blind_builds_allow(request->projection->blind,
						 &request->caller, path))
		add_archives(request, false, entries);
}

static struct dirents *
list_projected_parent(const struct opendir_request *request, const char *path,
		      int flags)
{
	const struct node *node = request->node;
	struct dirents *entries = start_listing(node);

	/* First, so that rm meets it before the directory has become real. */
	if (node->projected->shows_ignore && (flags & O_DIRECTORY))
		dirents_add(
			entries, PROJECTED_IGNORE_NAME, S_IFREG,
			projected_inode(node->id, PROJECTED_IGNORE_NAME, 0));
	if (path)
		add_served(request, path, entries);
	return entries;
}

/* Helm sets neither flag. tar sets O_NOFOLLOW, and other walks O_DIRECTORY. */
static bool may_be_loader(const struct caller *caller, int flags)
{
	if (caller->view == VIEW_HELM || caller->view == VIEW_BLIND)
		return !(flags & (O_DIRECTORY | O_NOFOLLOW));
	return caller->view == VIEW_LISTED;
}

bool projection_may_list(struct projection *self, struct node *node)
{
	if (!node->real)
		return !projected_file_is_in_chart(node->projected);
	if (projection_has_file(self, node, CHART_NAME))
		return true;

	g_autofree char *name = nodes_name(self->nodes, node);
	return g_strcmp0(name, CHARTS_NAME) == 0;
}

/* Returns false if it cannot tell yet. */
static bool list_chart(const struct opendir_request *request, fuse_req_t req,
		       const char *path)
{
	struct projection *self = request->projection;
	struct node *node = request->node;
	enum chart_listing listing =
		projection_has_file(self, node, CHART_NAME)
			? helm_projection_list_chart(self->helm,
						     &request->caller, path)
			: LISTING_REAL;
	if (listing == LISTING_UNDECIDED)
		return false;

	struct dirents *entries = NULL;
	if (listing == LISTING_WITH_CHARTS) {
		g_autofree char *charts = path_child(path, CHARTS_NAME);

		if (request->caller.view == VIEW_BLIND)
			blind_builds_start(self->blind, charts, NULL, 0);
		entries = start_listing(node);
		dirents_add(entries, CHARTS_NAME, S_IFDIR,
			    projected_inode(node->id, CHARTS_NAME, 0));
	}
	request->done(req, node, entries);
	return true;
}

/* The slot that the loader is to wait for in the charts/ at path, or NULL. */
static struct slot *start_load(const struct opendir_request *request,
			       const char *path)
{
	struct projection *self = request->projection;

	if (!request->chart || (request->caller.view == VIEW_BLIND &&
				!blind_builds_want(self->blind, path)))
		return NULL;
	return helm_projection_load(self->helm, &request->caller,
				    request->chart);
}

bool projection_list(struct projection *self, const struct caller *caller,
		     fuse_req_t req, struct node *node, int flags,
		     list_callback *done)
{
	bool real = node->real;
	if (!real && projected_file_is_in_chart(node->projected)) {
		list_members(req, node, done);
		return true;
	}

	bool loader = may_be_loader(caller, flags);
	g_autofree char *path =
		loader || !real ? nodes_path(self->nodes, node, NULL) : NULL;
	g_autofree char *chart = path ? projection_chart_of(path) : NULL;
	struct opendir_request request = { self, node, *caller, chart, done };
	g_autoptr(slot_t) slot = loader ? start_load(&request, path) : NULL;

	if (slot) {
		nodes_ref(self->nodes, node);
		request.chart = g_steal_pointer(&chart);
		slot_wait(slot, caller_reader(caller), req, list_for_loader,
			  g_memdup2(&request, sizeof(request)),
			  opendir_request_free);
	} else if (!real) {
		done(req, node, list_projected_parent(&request, path, flags));
	} else if (path) {
		return list_chart(&request, req, path);
	} else {
		done(req, node, NULL);
	}
	return true;
}

bool projection_is_empty(struct projection *self, const struct caller *caller,
			 struct node *node)
{
	if (projected_file_is_in_chart(node->projected))
		return false;

	g_autofree char *path = nodes_path(self->nodes, node, NULL);
	g_autofree char *chart = path ? projection_chart_of(path) : NULL;
	const struct opendir_request request = { self, node, *caller, chart,
						 NULL };
	g_autoptr(dirents_t) entries = list_projected_parent(&request, path, 0);
	return dirents_is_empty(entries);
}
