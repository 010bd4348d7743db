// SPDX-License-Identifier: GPL-2.0
// mlx5's DEVX objects, as far as ib_uverbs sees them. The mailbox is just the command's 16 bits.
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "vsdev.h"

#define UVERBS_MODULE_NAME vsdev
#include <rdma/uverbs_named_ioctl.h>

// The start of mlx5's devx_obj.
struct vsdev_devx_object {
    struct ib_device* device;
    u64 id;  // the command that made it, above its number
};

static int UVERBS_HANDLER(MLX5_IB_METHOD_DEVX_OBJ_CREATE)(struct uverbs_attr_bundle* attrs) {
    struct ib_uobject* uobject = uverbs_attr_get_uobject(attrs, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE);
    struct vsdev_devx_object* object;
    u16 command;
    const int error = uverbs_copy_from(&command, attrs, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);

    if (error) return error;
    object = kzalloc(sizeof *object, GFP_KERNEL);
    if (!object) return -ENOMEM;
    *object = (struct vsdev_devx_object){attrs->context->device, (u64)command << 32 | uobject->id};
    uobject->object = object;
    return 0;
}

static int free_object(struct ib_uobject* uobject, enum rdma_remove_reason why,
                       struct uverbs_attr_bundle* attrs) {
    kfree(uobject->object);
    return 0;
}

DECLARE_UVERBS_NAMED_METHOD(MLX5_IB_METHOD_DEVX_OBJ_CREATE,
                            UVERBS_ATTR_IDR(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, MLX5_IB_OBJECT_DEVX_OBJ,
                                            UVERBS_ACCESS_NEW, UA_MANDATORY),
                            UVERBS_ATTR_PTR_IN(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN, UVERBS_ATTR_TYPE(u16),
                                               UA_MANDATORY));

DECLARE_UVERBS_NAMED_OBJECT(MLX5_IB_OBJECT_DEVX_OBJ, UVERBS_TYPE_ALLOC_IDR(free_object),
                            &UVERBS_METHOD(MLX5_IB_METHOD_DEVX_OBJ_CREATE));

const struct uapi_definition vsdev_devx_definitions[] = {
    UAPI_DEF_CHAIN_OBJ_TREE_NAMED(MLX5_IB_OBJECT_DEVX_OBJ), {}};
