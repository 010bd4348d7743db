#!/bin/sh
# pair.sh pingpong|attached|rping: a server and its client, which starts once the server listens.
# "attached" is a pingpong in which verbstat attaches to the waiting server.
set -eu
address=192.0.2.1
pingpong="ibv_rc_pingpong -d rxe0 -g 1 -s 64 -n 20 -e"

serve_pingpong() {
    $pingpong >&2 &
    # Port 18515, listening.
    until grep -qs ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do sleep 0.1; done
}

case $1 in
pingpong)
    serve_pingpong
    $pingpong $address
    ;;
attached)
    serve_pingpong
    # The run ends with the command, which must therefore outlast the server.
    verbstat stat -j -p $! -- sh -c "$pingpong $address && tail --pid=$! -s 0.1 -f /dev/null"
    ;;
rping)
    rping -s -a $address -C 5 &
    until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
    rping -c -a $address -C 5
    ;;
*) exit 2 ;;
esac
wait $!
