#include "cli/csi/service.h"

#include "base/error.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/csi/csi.pb-c.h"
#include "cli/csi/registration.pb-c.h"
#include "cli/csi/target.h"

#include <string.h>

/* kubelet adds these to a volume's attributes, over any that the pod gives. */
#define KUBELET_PREFIX "csi.storage.k8s.io/"

#define MAX_ID_LENGTH 128

typedef Csi__V1__PublishRequest publish_request;

static void get_registration(void *data, const void *request G_GNUC_UNUSED,
			     struct grpc_call *call)
{
	const struct service *service = data;
	char *versions[] = { "1.0.0" };
	Pluginregistration__Info info = PLUGINREGISTRATION__INFO__INIT;

	info.type = "CSIPlugin";
	info.name = DRIVER_NAME;
	info.endpoint = (char *)service->socket;
	info.supported_versions = versions;
	info.n_supported_versions = G_N_ELEMENTS(versions);
	grpc_call_reply(call, &info.base);
}

static void note_registration(void *data G_GNUC_UNUSED, const void *request,
			      struct grpc_call *call G_GNUC_UNUSED)
{
	const Pluginregistration__Status *status = request;

	if (status->plugin_registered)
		log_info("kubelet has registered the driver");
	else
		log_error("kubelet refuses the driver: %s", status->error);
}

static void get_plugin_info(void *data G_GNUC_UNUSED,
			    const void *request G_GNUC_UNUSED,
			    struct grpc_call *call)
{
	Csi__V1__PluginInfo info = CSI__V1__PLUGIN_INFO__INIT;

	info.name = DRIVER_NAME;
	info.vendor_version = PACKAGE_VERSION;
	grpc_call_reply(call, &info.base);
}

static void list_no_capabilities(void *data G_GNUC_UNUSED,
				 const void *request G_GNUC_UNUSED,
				 struct grpc_call *call G_GNUC_UNUSED)
{
}

/* No call is answered until the mounts are back. */
static void probe(void *data G_GNUC_UNUSED, const void *request G_GNUC_UNUSED,
		  struct grpc_call *call)
{
	Csi__V1__Readiness__Flag ready = CSI__V1__READINESS__FLAG__INIT;
	Csi__V1__Readiness readiness = CSI__V1__READINESS__INIT;

	ready.value = true;
	readiness.ready = &ready;
	grpc_call_reply(call, &readiness.base);
}

static void get_node_info(void *data, const void *request G_GNUC_UNUSED,
			  struct grpc_call *call)
{
	const struct service *service = data;
	Csi__V1__NodeInfo info = CSI__V1__NODE_INFO__INIT;

	info.node_id = service->settings->node;
	grpc_call_reply(call, &info.base);
}

/* Returns the volume's key. */
static char *read_target(const struct service *service, const char *id,
			 const char *path, GError **error)
{
	if (!*id || strlen(id) > MAX_ID_LENGTH ||
	    !g_utf8_validate(id, -1, NULL))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "volume_id must be text of 1 to %d bytes",
				 MAX_ID_LENGTH);
	return target_parse(service->settings, path, error);
}

static const char *attribute(const publish_request *request, const char *key)
{
	for (size_t i = 0; i < request->n_volume_context; i++)
		if (g_str_equal(request->volume_context[i]->key, key))
			return request->volume_context[i]->value;
	return "";
}

static bool check_kind(const publish_request *request, GError **error)
{
	if (!request->volume_capability || !request->volume_capability->mount)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "volume_capability must ask for a filesystem");
	if (request->readonly)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a work directory cannot be read-only; remove "
			    "readOnly from the volume");
	for (size_t i = 0; i < request->n_volume_context; i++) {
		const char *key = request->volume_context[i]->key;
		if (!g_str_has_prefix(key, KUBELET_PREFIX))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "the driver takes no volumeAttributes; "
				    "remove \"%.60s\"",
				    key);
	}
	return true;
}

static bool read_owner(const publish_request *request, const char *key,
		       struct volume_owner *owner, GError **error)
{
	owner->id = request->volume_id;
	owner->namespace = attribute(request, KUBELET_PREFIX "pod.namespace");
	owner->pod = attribute(request, KUBELET_PREFIX "pod.name");

	/*
	 * Without podInfoOnMount these would be the pod's own word. But nobody
	 * who writes a pod knows the UID that it is going to get.
	 */
	if (!is_dns_label(owner->namespace) || !is_dns_name(owner->pod) ||
	    !target_belongs_to(key,
			       attribute(request, KUBELET_PREFIX "pod.uid")))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the request does not name the target's pod; the "
			    "CSIDriver object needs podInfoOnMount: true");
	if (!g_str_equal(attribute(request, KUBELET_PREFIX "ephemeral"),
			 "true"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the driver serves only volumes that are written "
			    "inline in a pod");
	return true;
}

static struct secret *read_secret(const publish_request *request,
				  GError **error)
{
	g_autoptr(secret_t) secret = secret_new();

	for (size_t i = 0; i < request->n_secrets; i++)
		if (!secret_add(secret, request->secrets[i]->key,
				request->secrets[i]->value, error))
			return NULL;
	return secret_finish(secret, error) ? g_steal_pointer(&secret) : NULL;
}

static void fail_with(struct grpc_call *call, const GError *error)
{
	enum grpc_status status = GRPC_INTERNAL;

	if (error_is(error, CHARTFS_ERROR_INVALID))
		status = GRPC_INVALID_ARGUMENT;
	else if (error_is(error, CHARTFS_ERROR_DENIED))
		status = GRPC_ALREADY_EXISTS;
	grpc_call_fail(call, status, "%s", error->message);
}

static void publish(void *data, const void *message, struct grpc_call *call)
{
	const struct service *service = data;
	const publish_request *request = message;
	g_autoptr(GError) error = NULL;
	struct volume_owner owner;

	g_autofree char *key = read_target(service, request->volume_id,
					   request->target_path, &error);
	if (!key || !check_kind(request, &error) ||
	    !read_owner(request, key, &owner, &error)) {
		fail_with(call, error);
		return;
	}
	if (!settings_lists(service->settings, owner.namespace)) {
		grpc_call_fail(call, GRPC_PERMISSION_DENIED,
			       "the namespace %s is not in the driver's "
			       "--namespaces",
			       owner.namespace);
		return;
	}

	g_autoptr(secret_t) secret = read_secret(request, &error);
	if (!secret || !volume_table_publish(service->volumes, key, &owner,
					     secret, &error)) {
		g_prefix_error(&error, "%s/%s: ", owner.namespace, owner.pod);
		fail_with(call, error);
	}
}

static void unpublish(void *data, const void *message, struct grpc_call *call)
{
	const struct service *service = data;
	const Csi__V1__UnpublishRequest *request = message;
	g_autoptr(GError) error = NULL;
	g_autofree char *key = read_target(service, request->volume_id,
					   request->target_path, &error);

	if (!key || !volume_table_unpublish(service->volumes, key, &error))
		fail_with(call, error);
}

static void observe(void *data, const struct grpc_call *call)
{
	struct service *service = data;

	service->calls++;
	if (call->status == GRPC_OK)
		return;
	service->failed_calls++;
	log_warning("%s failed with %s: %s",
		    call->method ? path_name(call->method->path) : "a call",
		    grpc_status_name(call->status), call->message);
}

#define REGISTRATION "/pluginregistration.Registration/"
#define IDENTITY "/csi.v1.Identity/"
#define NODE "/csi.v1.Node/"
#define EMPTY (&csi__v1__empty__descriptor)

static const struct grpc_method methods[] = {
	{ REGISTRATION "GetInfo", EMPTY, get_registration },
	{ REGISTRATION "NotifyRegistrationStatus",
	  &pluginregistration__status__descriptor, note_registration },
	{ IDENTITY "GetPluginInfo", EMPTY, get_plugin_info },
	{ IDENTITY "GetPluginCapabilities", EMPTY, list_no_capabilities },
	{ IDENTITY "Probe", EMPTY, probe },
	{ NODE "NodeGetInfo", EMPTY, get_node_info },
	{ NODE "NodeGetCapabilities", EMPTY, list_no_capabilities },
	{ NODE "NodePublishVolume", &csi__v1__publish_request__descriptor,
	  publish },
	{ NODE "NodeUnpublishVolume", &csi__v1__unpublish_request__descriptor,
	  unpublish },
	{ 0 },
};

struct grpc_service service_describe(struct service *service)
{
	return (struct grpc_service){ methods, observe, service };
}
