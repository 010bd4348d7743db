// SPDX-License-Identifier: GPL-2.0
// The module's life, and the debugfs file that takes one "COMMAND DEVICE ARGUMENT..." for each write.
#include "vsdev.h"

static DEFINE_MUTEX(command_lock);
static LIST_HEAD(devices);
static struct dentry* root;

static int forget(struct vsdev* dev, const char* arguments) {
    list_del(&dev->link);
    vsdev_remove(dev);
    return 0;
}

static const struct {
    const char* name;
    int (*run)(struct vsdev* dev, const char* arguments);
} commands[] = {
    {"remove", forget},          {"count", vsdev_count},       {"consume", vsdev_consume},
    {"event", vsdev_port_event}, {"qp_event", vsdev_qp_event},
};

static struct vsdev* find(const char* label) {
    struct vsdev* dev;

    list_for_each_entry(dev, &devices, link) {
        if (!strcmp(dev->label, label)) return dev;
    }
    return NULL;
}

static int run(char* line) {
    const char* command = strsep(&line, " ");
    const char* label = strsep(&line, " ");
    char none[] = "";
    char* arguments = line ?: none;
    struct vsdev* dev;

    if (!label || !*label) return -EINVAL;
    dev = find(label);
    if (!strcmp(command, "add")) {
        if (dev) return -EEXIST;
        dev = vsdev_add(label, arguments, root);
        if (!IS_ERR(dev)) list_add(&dev->link, &devices);
        return PTR_ERR_OR_ZERO(dev);
    }
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (!strcmp(command, commands[i].name)) return dev ? commands[i].run(dev, arguments) : -ENODEV;
    }
    return -EINVAL;
}

static ssize_t write_command(struct file* file, const char __user* text, size_t size, loff_t* position) {
    char line[160] = {};
    int error;

    if (size >= sizeof line) return -E2BIG;
    if (copy_from_user(line, text, size)) return -EFAULT;
    if (mutex_lock_killable(&command_lock)) return -EINTR;
    error = run(strim(line));
    mutex_unlock(&command_lock);
    return error ? error : (ssize_t)size;
}

static const struct file_operations control_file = {.owner = THIS_MODULE, .write = write_command};

static int __init vsdev_init(void) {
    root = debugfs_create_dir(KBUILD_MODNAME, NULL);
    if (IS_ERR(root)) return PTR_ERR(root);
    debugfs_create_file("control", 0600, root, NULL, &control_file);
    return 0;
}

static void __exit vsdev_exit(void) {
    while (!list_empty(&devices)) forget(list_first_entry(&devices, struct vsdev, link), "");
    debugfs_remove(root);
}

module_init(vsdev_init);
module_exit(vsdev_exit);
MODULE_DESCRIPTION("RDMA devices for verbstat's tests");
MODULE_LICENSE("GPL");
