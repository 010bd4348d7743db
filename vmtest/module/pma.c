// SPDX-License-Identifier: GPL-2.0
// The performance management agent, which the core asks for each file of a port's counters/ folder.
#include <rdma/ib_mad.h>
#include <rdma/ib_pma.h>

#include "vsdev.h"

enum {
    // Only this port has 64-bit traffic counters.
    EXTENDED_PORT = 1,
    // Reserved bytes come between a MAD's header and its attribute.
    ATTRIBUTE_START = 40,
};

// Where each counter lies, in bits, in PortCounters and in the 64-bit fields of PortCountersExtended.
static const struct {
    const char* name;
    u16 offset, width, extended_offset;
} fields[VSDEV_PMA_COUNTERS] = {
    {"symbol_error", 32, 16},
    {"link_error_recovery", 48, 8},
    {"link_downed", 56, 8},
    {"port_rcv_errors", 64, 16},
    {"port_rcv_remote_physical_errors", 80, 16},
    {"port_rcv_switch_relay_errors", 96, 16},
    {"port_xmit_discards", 112, 16},
    {"port_xmit_constraint_errors", 128, 8},
    {"port_rcv_constraint_errors", 136, 8},
    {"local_link_integrity_errors", 152, 4},
    {"excessive_buffer_overrun_errors", 156, 4},
    {"VL15_dropped", 176, 16},
    {"port_xmit_data", 192, 32, 64},
    {"port_rcv_data", 224, 32, 128},
    {"port_xmit_packets", 256, 32, 192},
    {"port_rcv_packets", 288, 32, 256},
    {"port_xmit_wait", 320, 32},
    {"unicast_xmit_packets", 0, 0, 320},
    {"unicast_rcv_packets", 0, 0, 384},
    {"multicast_xmit_packets", 0, 0, 448},
    {"multicast_rcv_packets", 0, 0, 512},
};

// Big-endian, into zeroed memory. Like hardware's, a counter sticks at its highest value.
static void put_field(u8* attribute, u32 offset, u32 width, u64 value) {
    if (width < 64) value = min(value, BIT_ULL(width) - 1);
    for (u32 bit = offset + width - 1; value; bit--, value >>= 1)
        attribute[bit / 8] |= (value & 1) << (7 - bit % 8);
}

static int vsdev_process_mad(struct ib_device* ib, int flags, u32 number, const struct ib_wc* wc,
                             const struct ib_grh* grh, const struct ib_mad* in, struct ib_mad* out,
                             size_t* out_size, u16* out_pkey_index) {
    const struct vsdev_port* port = &to_vsdev(ib)->ports[number];
    const __be16 wanted = in->mad_hdr.attr_id;
    u8* attribute = out->data + ATTRIBUTE_START;

    if (in->mad_hdr.mgmt_class != IB_MGMT_CLASS_PERF_MGMT) return IB_MAD_RESULT_FAILURE;
    memset(out->data, 0, sizeof out->data);
    if (wanted == IB_PMA_CLASS_PORT_INFO) {
        if (number == EXTENDED_PORT)
            ((struct ib_class_port_info*)attribute)->capability_mask = IB_PMA_CLASS_CAP_EXT_WIDTH;
    } else if (wanted == IB_PMA_PORT_COUNTERS && !port->fail_pma_basic) {
        for (int i = 0; i < VSDEV_PMA_COUNTERS; i++)
            put_field(attribute, fields[i].offset, fields[i].width, port->pma[i]);
    } else if (wanted == IB_PMA_PORT_COUNTERS_EXT && !port->fail_pma_extended) {
        for (int i = 0; i < VSDEV_PMA_COUNTERS; i++) {
            if (fields[i].extended_offset) put_field(attribute, fields[i].extended_offset, 64, port->pma[i]);
        }
    } else {
        return IB_MAD_RESULT_FAILURE;
    }
    return IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY;
}

const struct ib_device_ops vsdev_pma_ops = {.process_mad = vsdev_process_mad};

void vsdev_pma_knobs(struct vsdev_port* port, struct dentry* folder) {
    struct dentry* values = debugfs_create_dir("pma", folder);

    for (int i = 0; i < VSDEV_PMA_COUNTERS; i++)
        debugfs_create_u64(fields[i].name, 0600, values, &port->pma[i]);
    debugfs_create_bool("fail_pma_basic", 0600, folder, &port->fail_pma_basic);
    debugfs_create_bool("fail_pma_extended", 0600, folder, &port->fail_pma_extended);
}
