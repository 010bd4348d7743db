# Recordings need no privilege, and no BPF.
