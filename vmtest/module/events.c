// SPDX-License-Identifier: GPL-2.0
// Asynchronous events on request. Types are the numbers of enum ib_event_type.
#include "vsdev.h"

// "TYPE PORT". The port's state follows the events that announce one.
int vsdev_port_event(struct vsdev* dev, const char* arguments) {
    struct ib_event event = {.device = &dev->ib};
    u32 type, port;

    if (sscanf(arguments, "%u %u", &type, &port) != 2) return -EINVAL;
    if (type != IB_EVENT_DEVICE_FATAL && !rdma_is_port_valid(&dev->ib, port)) return -EINVAL;
    if (type == IB_EVENT_PORT_ERR || type == IB_EVENT_PORT_ACTIVE)
        dev->ports[port].down = type == IB_EVENT_PORT_ERR;
    event.event = type;
    event.element.port_num = port;
    ib_dispatch_event(&event);
    return 0;
}

// "TYPE QP_NUMBER". As on hardware, a fatal event leaves the QP in the error state.
int vsdev_qp_event(struct vsdev* dev, const char* arguments) {
    struct ib_qp* qp;
    u32 type, number;

    if (sscanf(arguments, "%u %u", &type, &number) != 2) return -EINVAL;
    mutex_lock(&dev->lock);
    qp = xa_load(&dev->qps, number);
    if (qp && type == IB_EVENT_CQ_ERR) {
        struct ib_event event = {.device = &dev->ib, .element.cq = qp->send_cq, .event = type};

        if (qp->send_cq->event_handler) qp->send_cq->event_handler(&event, qp->send_cq->cq_context);
    } else if (qp) {
        struct ib_event event = {.device = &dev->ib, .element.qp = qp, .event = type};

        if (type == IB_EVENT_QP_FATAL || type == IB_EVENT_QP_REQ_ERR || type == IB_EVENT_QP_ACCESS_ERR)
            to_vsdev_qp(qp)->state = IB_QPS_ERR;
        if (qp->event_handler) qp->event_handler(&event, qp->qp_context);
    }
    mutex_unlock(&dev->lock);
    return qp ? 0 : -ENOENT;
}
