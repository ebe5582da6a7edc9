module envshard.dev/envshard

go 1.26.0
