package fence

const WriteTimeout = writeTimeout
