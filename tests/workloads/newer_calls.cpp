// `newer_calls queues|dmabuf [LIBRARY]`: loads LIBRARY, and makes a vendor's call that Debian 12 lacks.
//
//   queues   asks for a QP's rings with efadv_query_qp_wqs, as libfabric does to drive them itself
//   dmabuf   registers 8,192 bytes with mlx5dv_reg_dmabuf_mr, prints "ready", and waits for a line to free
//   them

#include <dlfcn.h>

#include <string_view>

#include "common/link.h"
#include "common/require.h"
#include "common/talk.h"
#include "fake/newer_vendors.h"

namespace {

void ask_for_queues(ibv_context* context) {
    Link link(context);
    uint32_t sends = 0, receives = 0;
    require(efadv_query_qp_wqs(link.sender, &sends, &receives, sizeof sends) == 0 &&
                sends == link.sender->qp_num && receives == sizeof sends,
            "asking for the rings");
    link.close();
}

void register_dmabuf(ibv_context* context) {
    constexpr int data_direct = 1;
    ibv_pd* pd = required(ibv_alloc_pd(context), "alloc_pd");
    // The NIC model takes any descriptor for a dma-buf.
    ibv_mr* mr = mlx5dv_reg_dmabuf_mr(pd, 0, 8192, 0, STDIN_FILENO, IBV_ACCESS_LOCAL_WRITE, data_direct);
    require(mr != nullptr, "reg_dmabuf_mr");
    wait_for_line("ready");
    require(ibv_dereg_mr(mr) == 0, "dereg_mr");
}

}  // namespace

int main(int argc, char** argv) {
    const std::string_view what = argc >= 2 ? argv[1] : "";
    require(what == "queues" || what == "dmabuf", "reading the arguments");
    if (argc > 2) required(dlopen(argv[2], RTLD_NOW), "dlopen");
    ibv_context* context = open_devices(1)[0];
    what == "queues" ? ask_for_queues(context) : register_dmabuf(context);
    close_device(context);
}
