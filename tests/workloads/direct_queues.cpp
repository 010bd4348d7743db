// `direct_queues mlx5_qp|mlx5_cq|mlx5_pd|efa`: asks a vendor's library for an object's insides, as programs
// do that drive their queues without verbs. A PD's insides give no such power.

#include <infiniband/mlx5dv.h>

#include <string_view>

#include "common/link.h"
#include "common/require.h"
#include "stand_ins/efa.h"

namespace {

bool ask_mlx5(const Link& link, std::string_view what) {
    mlx5dv_qp qp{};
    mlx5dv_cq cq{};
    mlx5dv_pd pd{};
    mlx5dv_obj objects{};
    if (what == "mlx5_qp") {
        objects.qp = {link.sender, &qp};
        return mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP) == 0 && qp.sq.wqe_cnt == link.sender->qp_num;
    }
    if (what == "mlx5_cq") {
        objects.cq = {link.sends.cq, &cq};
        return mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ) == 0 &&
               static_cast<int>(cq.cqe_cnt) == link.sends.cq->cqe;
    }
    objects.pd = {link.pd, &pd};
    return what == "mlx5_pd" && mlx5dv_init_obj(&objects, MLX5DV_OBJ_PD) == 0 && pd.pdn == 1;
}

bool ask_efa(const Link& link) {
    uint32_t sends = 0, receives = 0;
    return efadv_query_qp_wqs(link.sender, &sends, &receives, sizeof sends) == 0 &&
           sends == link.sender->qp_num && receives == sizeof sends;
}

}  // namespace

int main(int argc, char** argv) {
    require(argc == 2, "reading the arguments");
    const std::string_view what = argv[1];
    Link link(open_devices(1)[0]);
    require(what == "efa" ? ask_efa(link) : ask_mlx5(link, what), "asking the vendor's library");
    link.close();
    close_device(link.context);
}
