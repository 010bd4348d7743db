// `nccl_pattern MESSAGES [dv] [gate]`: uses verbs as NCCL's net_ib transport does, on two connections.
//
// The main thread opens the device and probes for optional verbs. One thread waits for asynchronous events
// for ever, and a proxy thread does all the posting and polling. With `dv`, QPs come from mlx5dv_create_qp,
// found by dlvsym. With `gate`, it prints "ready" once it is connected, and waits for a line.

#include <list>
#include <set>
#include <string>
#include <thread>

#include "common/talk.h"
#include "nccl/connection.h"

namespace {

// Whether the call fails with EBADF or with EOPNOTSUPP says whether the driver has it.
void probe_dmabuf(const Verbs& verbs, ibv_context* context) {
    ibv_pd* pd = required(verbs.alloc_pd(context), "alloc_pd");
    require(verbs.reg_dmabuf_mr(pd, 0, 0, 0, -1, 0) == nullptr, "probing for dma-buf");
    require(verbs.dealloc_pd(pd) == 0, "dealloc_pd");
}

// On RoCE, NCCL reads every slot of the GID table, and takes the last that is set.
ibv_ah_attr own_address(const Verbs& verbs, ibv_context* context) {
    ibv_port_attr port{};
    require(verbs.query_port(context, 1, reinterpret_cast<_compat_ibv_port_attr*>(&port)) == 0, "query_port");
    ibv_ah_attr address{.dlid = port.lid, .port_num = 1};
    for (int index = 0; port.link_layer == IBV_LINK_LAYER_ETHERNET && index < port.gid_tbl_len; ++index) {
        ibv_gid gid{};
        require(verbs.query_gid(context, 1, index, &gid) == 0, "query_gid");
        if (gid.global.interface_id == 0) continue;
        address.is_global = 1;
        address.grh = {.dgid = gid, .sgid_index = static_cast<uint8_t>(index), .hop_limit = 255};
    }
    return address;
}

Device open_device(const Verbs& verbs, bool vendor_qps) {
    void* mlx5 = required(dlopen("libmlx5.so.1", RTLD_NOW), "dlopen");
    require(verbs.fork_init() == 0, "fork_init");
    ibv_device** list = required(verbs.get_device_list(nullptr), "get_device_list");
    ibv_context* context = required(verbs.open_device(required(list[0], "finding a device")), "open_device");
    verbs.free_device_list(list);
    ibv_device_attr attributes;
    require(verbs.query_device(context, &attributes) == 0, "query_device");
    probe_dmabuf(verbs, context);
    std::thread([wait = verbs.get_async_event, context] {
        ibv_async_event event;
        wait(context, &event);
        give_up("waiting for no event");
    }).detach();

    void* create = vendor_qps ? required(dlvsym(mlx5, "mlx5dv_create_qp", "MLX5_1.3"), "dlvsym") : nullptr;
    return {verbs, context, required(verbs.alloc_pd(context), "alloc_pd"), own_address(verbs, context),
            reinterpret_cast<decltype(Device::create_vendor_qp)>(create)};
}

void run_proxy(std::list<Connection>& connections) {
    for (bool finished = false; !finished;) {
        bool busy = false;
        finished = true;
        for (Connection& connection : connections) {
            busy |= connection.progress();
            finished &= connection.finished();
        }
        if (!busy) usleep(20);
    }
}

}  // namespace

int main(int argc, char** argv) {
    require(argc >= 2, "reading the arguments");
    const std::set<std::string> words(argv + 2, argv + argc);
    const Verbs verbs;
    const Device device = open_device(verbs, words.contains("dv"));
    std::list<Connection> connections;
    for (int i = 0; i < 2; ++i) connections.emplace_back(device, std::stoi(argv[1]));
    if (words.contains("gate")) wait_for_line("ready");
    std::thread(run_proxy, std::ref(connections)).join();
    connections.clear();
    // NCCL never closes its device.
    require(verbs.dealloc_pd(device.pd) == 0, "dealloc_pd");
}
