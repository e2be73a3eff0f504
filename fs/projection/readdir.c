/* Which projections a directory lists, and to whom: the answers to OPENDIR. */
#include "fs/projection/private.h"

#include "fs/projection/worktree_root.h"

#include <errno.h>
#include <fcntl.h>

/* An OPENDIR on its way. The kernel keeps the node alive until the answer. */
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

	uint64_t generation = slot_generation(slot);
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
	if (request->chart)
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

static struct dirents *list_chart(const struct opendir_request *request,
				  const char *path)
{
	if (!helm_projection_list_chart(request->projection->helm,
					&request->caller, path))
		return NULL;

	struct dirents *entries = start_listing(request->node);
	dirents_add(entries, CHARTS_NAME, S_IFDIR,
		    projected_inode(request->node->id, CHARTS_NAME, 0));
	return entries;
}

void projection_list(struct projection *self, fuse_req_t req, struct node *node,
		     int flags, list_callback *done)
{
	/* Helm omits O_DIRECTORY; git, find, grep, cp and rm set it. */
	bool may_be_helm = !(flags & O_DIRECTORY);
	bool real = node->real;

	if (real && !may_be_helm) {
		done(req, node, NULL);
		return;
	}
	if (!real && projected_file_is_in_chart(node->projected)) {
		list_members(req, node, done);
		return;
	}

	g_autofree char *path = nodes_path(self->nodes, node, NULL);
	g_autofree char *chart = path ? projection_chart_of(path) : NULL;
	struct opendir_request request = { self, node, caller_of(req), chart,
					   done };
	g_autoptr(slot_t) slot =
		chart && may_be_helm
			? helm_projection_loading(self->helm, &request.caller,
						  chart)
			: NULL;

	if (slot) {
		request.chart = g_steal_pointer(&chart);
		slot_wait(slot, req, list_for_loader,
			  g_memdup2(&request, sizeof(request)),
			  opendir_request_free);
	} else if (real) {
		done(req, node, path ? list_chart(&request, path) : NULL);
	} else {
		done(req, node, list_projected_parent(&request, path, flags));
	}
}

bool projection_is_empty(struct projection *self, fuse_req_t req,
			 struct node *node)
{
	if (projected_file_is_in_chart(node->projected))
		return false;

	g_autofree char *path = nodes_path(self->nodes, node, NULL);
	g_autofree char *chart = path ? projection_chart_of(path) : NULL;
	const struct opendir_request request = { self, node, caller_of(req),
						 chart, NULL };
	g_autoptr(dirents_t) entries = list_projected_parent(&request, path, 0);
	return dirents_is_empty(entries);
}
