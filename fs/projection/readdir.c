/* Which projections a directory lists, and to whom: the answers to OPENDIR. */
#include "fs/projection/private.h"

#include "fs/projection/worktree_root.h"

#include <errno.h>
#include <fcntl.h>

/* An OPENDIR on its way. The kernel keeps the node alive until the answer. */
struct inquiry {
	struct projection *projection;
	struct node *node;
	struct caller caller;
	char *chart; /* if the node is a charts/ */
	list_callback *done;
};

static void inquiry_free(void *data)
{
	struct inquiry *inquiry = data;

	g_free(inquiry->chart);
	g_free(inquiry);
}

static struct dirents *start_listing(const struct node *node)
{
	return dirents_new(node->real ? node->ino
				      : node->phantom->status.st_ino);
}

static void list_members(fuse_req_t req, struct node *node, list_callback *done)
{
	g_auto(content_t) content = phantom_content(node->phantom);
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
			    phantom_inode(node->id, child->name,
					  node->phantom->edition));
	}
	done(req, node, entries);
}

static void add_archives(const struct inquiry *inquiry, bool loader,
			 struct dirents *entries)
{
	g_autoptr(binding_t) binding =
		packed_listed(inquiry->projection->packed, &inquiry->caller,
			      inquiry->chart, loader);
	if (!binding)
		return;

	uint64_t edition = binding_edition(binding);
	g_autoptr(GPtrArray) charts = binding_charts(binding, edition);
	for (unsigned i = 0; charts && i < charts->len; i++) {
		const struct chart *chart = charts->pdata[i];

		dirents_add(entries, chart->archive.name, S_IFREG,
			    phantom_inode(inquiry->node->id,
					  chart->archive.name, edition));
	}
}

/* Helm must find nothing else here, as it would load that too. */
static void list_for_loader(fuse_req_t req, void *data)
{
	const struct inquiry *inquiry = data;
	struct dirents *entries = start_listing(inquiry->node);

	add_archives(inquiry, true, entries);
	inquiry->done(req, inquiry->node, entries);
}

static void add_served(const struct inquiry *inquiry, const char *path,
		       struct dirents *entries)
{
	unpacked_list(&inquiry->projection->unpacked, &inquiry->caller, path,
		      inquiry->node->id, entries);
	if (inquiry->chart)
		add_archives(inquiry, false, entries);
}

static struct dirents *list_scaffold(const struct inquiry *inquiry,
				     const char *path, int flags)
{
	const struct node *node = inquiry->node;
	struct dirents *entries = start_listing(node);

	/* First, so that rm meets it before the directory has become real. */
	if (node->phantom->shows_ignore && (flags & O_DIRECTORY))
		dirents_add(entries, PHANTOM_IGNORE_NAME, S_IFREG,
			    phantom_inode(node->id, PHANTOM_IGNORE_NAME, 0));
	if (path)
		add_served(inquiry, path, entries);
	return entries;
}

static struct dirents *list_chart(const struct inquiry *inquiry,
				  const char *path)
{
	if (!packed_list_chart(inquiry->projection->packed, &inquiry->caller,
			       path))
		return NULL;

	struct dirents *entries = start_listing(inquiry->node);
	dirents_add(entries, CHARTS_NAME, S_IFDIR,
		    phantom_inode(inquiry->node->id, CHARTS_NAME, 0));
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
	if (!real && phantom_is_in_chart(node->phantom)) {
		list_members(req, node, done);
		return;
	}

	g_autofree char *path = nodes_path(self->nodes, node, NULL);
	g_autofree char *chart = path ? projection_chart_of(path) : NULL;
	struct inquiry inquiry = { self, node, caller_of(req), chart, done };
	g_autoptr(binding_t) binding =
		chart && may_be_helm
			? packed_loading(self->packed, &inquiry.caller, chart)
			: NULL;

	if (binding) {
		inquiry.chart = g_steal_pointer(&chart);
		binding_wait(binding, req, list_for_loader,
			     g_memdup2(&inquiry, sizeof(inquiry)),
			     inquiry_free);
	} else if (real) {
		done(req, node, path ? list_chart(&inquiry, path) : NULL);
	} else {
		done(req, node, list_scaffold(&inquiry, path, flags));
	}
}

bool projection_is_empty(struct projection *self, fuse_req_t req,
			 struct node *node)
{
	if (phantom_is_in_chart(node->phantom))
		return false;

	g_autofree char *path = nodes_path(self->nodes, node, NULL);
	g_autofree char *chart = path ? projection_chart_of(path) : NULL;
	const struct inquiry inquiry = { self, node, caller_of(req), chart,
					 NULL };
	g_autoptr(dirents_t) entries = list_scaffold(&inquiry, path, 0);
	return dirents_is_empty(entries);
}
