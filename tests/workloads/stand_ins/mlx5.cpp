// Stands in for libmlx5. It answers with marks by which the caller can tell that its arguments arrived.

#include <infiniband/mlx5dv.h>

int mlx5dv_init_obj(mlx5dv_obj* obj, uint64_t obj_type) {
    if (obj_type & MLX5DV_OBJ_QP) obj->qp.out->sq.wqe_cnt = obj->qp.in->qp_num;
    if (obj_type & MLX5DV_OBJ_CQ) obj->cq.out->cqe_cnt = obj->cq.in->cqe;
    if (obj_type & MLX5DV_OBJ_PD) obj->pd.out->pdn = 1;
    return 0;
}
