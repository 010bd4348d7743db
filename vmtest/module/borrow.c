// SPDX-License-Identifier: GPL-2.0
// Gives a device another driver's data path, for a tracer to find. Such a device has no verb that makes a
// queue, and the core offers it to no client, so the borrowed functions are never called.
#include <linux/seq_file.h>
#include <linux/uaccess.h>

#include "vsdev.h"

#define DATA_PATH(X) X(post_send) X(post_recv) X(post_srq_recv) X(poll_cq) X(req_notify_cq)

// The address, in hexadecimal, is that of a struct ib_device_ops in a module that stays loaded.
int vsdev_borrow_ops(struct vsdev* dev, const char* address) {
    struct ib_device_ops* own = &dev->ib.ops;
    const struct ib_device_ops* table;
    unsigned long number;
    bool any = false;

    if (kstrtoul(address, 16, &number)) return -EINVAL;
    table = (const struct ib_device_ops*)number;
#define BORROW(op)                                                                      \
    if (copy_from_kernel_nofault(&own->op, &table->op, sizeof own->op)) return -EFAULT; \
    if (own->op) any = true;
    DATA_PATH(BORROW)
    return any ? 0 : -ENODATA;
}

static int data_path_show(struct seq_file* file, void* unused) {
    const struct ib_device_ops* own = file->private;

#define SHOW(op) \
    if (own->op) seq_printf(file, #op " %ps\n", own->op);
    DATA_PATH(SHOW)
    return 0;
}
DEFINE_SHOW_ATTRIBUTE(data_path);

void vsdev_publish_ops(struct vsdev* dev) {
    debugfs_create_file("data_path", 0400, dev->folder, &dev->ib.ops, &data_path_fops);
}
