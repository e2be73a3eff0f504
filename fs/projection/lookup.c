/* Whether a name is projected: the answers to LOOKUP, and to GETATTR after it.
 */
#include "base/path.h"
#include "fs/projection/private.h"

#include "fs/projection/worktree_root.h"

#include <errno.h>
#include <string.h>

/*
 * git has to find the work tree as it really is, or it cannot check out a
 * commit that vendors a chart. Where it cannot be known by name, it is known by
 * its index.lock: whoever comes while that is young waits, since it may be git
 * itself or only its neighbour, and after that sees no projection. A lock that
 * a crash left behind stops counting in the end.
 */
#define LOCK_PATIENCE (500 * G_TIME_SPAN_MILLISECOND)
#define LOCK_LIFETIME (10 * G_TIME_SPAN_MINUTE)

enum gate {
	GATE_OPEN,
	GATE_WAIT,
	GATE_SHUT,
};

/* For the topmost projected name on a path, which every walk passes. */
static enum gate gate_at(struct projection *self, const struct caller *caller,
			 const char *path)
{
	if (caller->role != ROLE_UNKNOWN)
		return GATE_OPEN;

	g_autofree char *directory = path_parent(path);
	g_auto(territory_t) territory =
		territory_open(self->mount, caller, directory);
	int64_t age = territory_lock_age(&territory);
	if (age < 0 || age > LOCK_LIFETIME)
		return GATE_OPEN;
	if (age < LOCK_PATIENCE)
		return GATE_WAIT;

	/* The caller may now run helm to pull the chart, which must not find
	 * it. */
	sites_remove(self->sites, path);
	return GATE_SHUT;
}

static struct phantom *find_archive(struct projection *self,
				    const struct caller *caller,
				    const char *path, const struct place *place)
{
	g_autofree char *directory = path_parent(path);
	g_autofree char *chart = projection_chart_of(directory);
	if (!chart)
		return NULL;

	g_autoptr(GPtrArray) bindings =
		packed_bindings(self->packed, caller, chart, place->name);
	struct phantom *phantom = NULL;
	for (unsigned i = 0; i < bindings->len && !phantom; i++)
		phantom = phantom_new_archive(place, bindings->pdata[i]);
	return phantom;
}

static bool is_scaffold(struct projection *self, const struct caller *caller,
			const char *path)
{
	if (unpacked_leads_on(&self->unpacked, caller, path))
		return true;

	g_autofree char *chart = projection_chart_of(path);
	g_autoptr(GPtrArray) bindings =
		chart ? packed_bindings(self->packed, caller, chart, "") : NULL;
	return bindings && bindings->len > 0;
}

static struct phantom *find(struct projection *self,
			    const struct caller *caller, struct node *parent,
			    const char *path, const struct place *place)
{
	if (strcmp(place->name, PHANTOM_IGNORE_NAME) == 0)
		return !parent->real && parent->phantom->shows_ignore
			       ? phantom_new_ignore(place)
			       : NULL;

	projection_declare_beside(self, caller, parent, path);
	g_autoptr(binding_t) binding =
		unpacked_chart(&self->unpacked, caller, path);
	if (binding)
		return phantom_new_chart(place, binding);
	if (is_scaffold(self, caller, path))
		return phantom_new_scaffold(place, parent->real);
	return find_archive(self, caller, path, place);
}

static struct phantom *absent(int code)
{
	errno = code;
	return NULL;
}

/* Spares nearly every missing name the rest of the work. */
static bool may_be_projected(struct projection *self, const char *path)
{
	return sites_concern(self->sites, path) ||
	       strcmp(path_name(path), CHARTS_NAME) == 0 ||
	       g_str_has_suffix(path, ".tgz");
}

struct phantom *projection_lookup(struct projection *self, fuse_req_t req,
				  struct node *parent, const char *name,
				  bool *settled)
{
	struct stat status;
	const struct place place = { parent->id, &status, name };
	bool is_topmost = parent->real;

	if (!is_topmost) {
		status = parent->phantom->status;
		if (phantom_is_in_chart(parent->phantom))
			return phantom_new_member(&place, parent->phantom);
	}

	g_autofree char *path = nodes_path(self->nodes, parent, name);
	if (!path)
		return absent(is_topmost ? ENOENT : ESTALE);
	if (is_topmost && !may_be_projected(self, path))
		return absent(ENOENT);

	struct caller caller = caller_of(req);
	if (caller.role == ROLE_GIT ||
	    (is_topmost && !backing_stat(self->backing, parent, &status)))
		return absent(ENOENT);

	g_autoptr(phantom_t) phantom =
		find(self, &caller, parent, path, &place);
	enum gate gate = phantom && is_topmost ? gate_at(self, &caller, path)
					       : GATE_OPEN;
	if (!phantom || gate == GATE_SHUT)
		return absent(ENOENT);

	if (gate == GATE_WAIT ||
	    (phantom->kind == PHANTOM_CHART &&
	     !binding_lease(phantom->binding, caller.process)))
		*settled = false;
	return g_steal_pointer(&phantom);
}

/* A GETATTR on its way. The kernel keeps the node alive until the answer. */
struct settlement {
	struct projection *projection;
	struct keeper *keeper;
	struct node *node;
	settle_callback *done;
};

static void conclude(fuse_req_t req, void *data)
{
	const struct settlement *settlement = data;
	const struct phantom *phantom = settlement->node->phantom;
	int failure = 0;

	if (binding_has_failed(phantom->binding)) {
		failure = ENOENT;
	} else {
		/* On ESTALE the kernel looks again, and finds a new node. */
		g_auto(content_t) content = phantom_content(phantom);

		failure = content.entry ? 0 : ESTALE;
	}
	settlement->done(req, settlement->node, failure);
}

static void await_chart(const struct settlement *settlement, fuse_req_t req,
			const struct caller *caller, const char *path)
{
	g_autoptr(binding_t) binding =
		binding_ref(settlement->node->phantom->binding);

	binding_lease(binding, caller->process);
	bool started = binding_fetch(binding);
	binding_wait(binding, req, conclude,
		     g_memdup2(settlement, sizeof(*settlement)), g_free);
	if (started && path)
		unpacked_prefetch(&settlement->projection->unpacked, caller,
				  path);
}

static bool has_real_parent(struct projection *self, const struct node *node)
{
	g_autofree char *name = NULL;
	struct node *parent = nodes_parent(self->nodes, node, &name);
	if (!parent)
		return false;

	bool real = parent->real;
	nodes_unref(self->nodes, parent);
	return real;
}

static void settle(fuse_req_t req, void *data)
{
	const struct settlement *settlement = data;
	struct projection *self = settlement->projection;
	struct node *node = settlement->node;
	struct caller caller = caller_of(req);
	g_autofree char *path = nodes_path(self->nodes, node, NULL);
	enum gate gate = path && has_real_parent(self, node)
				 ? gate_at(self, &caller, path)
				 : GATE_OPEN;

	if (gate == GATE_WAIT)
		keeper_defer(settlement->keeper, req, settle,
			     g_memdup2(settlement, sizeof(*settlement)),
			     g_free);
	else if (gate == GATE_OPEN && node->phantom->kind == PHANTOM_CHART)
		await_chart(settlement, req, &caller, path);
	else
		settlement->done(req, node, gate == GATE_SHUT ? ENOENT : 0);
}

void projection_settle(struct projection *self, struct keeper *keeper,
		       fuse_req_t req, struct node *node, settle_callback *done)
{
	struct settlement settlement = { self, keeper, node, done };

	if (node->phantom->kind == PHANTOM_MEMBER)
		done(req, node, 0);
	else
		settle(req, &settlement);
}
