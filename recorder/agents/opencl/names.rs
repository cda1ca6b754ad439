//! OpenCL's functions by name. Each list has a space between two names.

/// The loader's dispatch table, in order.
pub const DISPATCH_TABLE: &str = "\
    clGetPlatformIDs clGetPlatformInfo clGetDeviceIDs clGetDeviceInfo clCreateContext clCreateContextFromType \
    clRetainContext clReleaseContext clGetContextInfo clCreateCommandQueue clRetainCommandQueue \
    clReleaseCommandQueue clGetCommandQueueInfo clSetCommandQueueProperty clCreateBuffer clCreateImage2D \
    clCreateImage3D clRetainMemObject clReleaseMemObject clGetSupportedImageFormats clGetMemObjectInfo \
    clGetImageInfo clCreateSampler clRetainSampler clReleaseSampler clGetSamplerInfo clCreateProgramWithSource \
    clCreateProgramWithBinary clRetainProgram clReleaseProgram clBuildProgram clUnloadCompiler clGetProgramInfo \
    clGetProgramBuildInfo clCreateKernel clCreateKernelsInProgram clRetainKernel clReleaseKernel clSetKernelArg \
    clGetKernelInfo clGetKernelWorkGroupInfo clWaitForEvents clGetEventInfo clRetainEvent clReleaseEvent \
    clGetEventProfilingInfo clFlush clFinish clEnqueueReadBuffer clEnqueueWriteBuffer clEnqueueCopyBuffer \
    clEnqueueReadImage clEnqueueWriteImage clEnqueueCopyImage clEnqueueCopyImageToBuffer clEnqueueCopyBufferToImage \
    clEnqueueMapBuffer clEnqueueMapImage clEnqueueUnmapMemObject clEnqueueNDRangeKernel clEnqueueTask \
    clEnqueueNativeKernel clEnqueueMarker clEnqueueWaitForEvents clEnqueueBarrier clGetExtensionFunctionAddress \
    clCreateFromGLBuffer clCreateFromGLTexture2D clCreateFromGLTexture3D clCreateFromGLRenderbuffer \
    clGetGLObjectInfo clGetGLTextureInfo clEnqueueAcquireGLObjects clEnqueueReleaseGLObjects clGetGLContextInfoKHR \
    clGetDeviceIDsFromD3D10KHR clCreateFromD3D10BufferKHR clCreateFromD3D10Texture2DKHR \
    clCreateFromD3D10Texture3DKHR clEnqueueAcquireD3D10ObjectsKHR clEnqueueReleaseD3D10ObjectsKHR clSetEventCallback \
    clCreateSubBuffer clSetMemObjectDestructorCallback clCreateUserEvent clSetUserEventStatus \
    clEnqueueReadBufferRect clEnqueueWriteBufferRect clEnqueueCopyBufferRect clCreateSubDevicesEXT clRetainDeviceEXT \
    clReleaseDeviceEXT clCreateEventFromGLsyncKHR clCreateSubDevices clRetainDevice clReleaseDevice clCreateImage \
    clCreateProgramWithBuiltInKernels clCompileProgram clLinkProgram clUnloadPlatformCompiler clGetKernelArgInfo \
    clEnqueueFillBuffer clEnqueueFillImage clEnqueueMigrateMemObjects clEnqueueMarkerWithWaitList \
    clEnqueueBarrierWithWaitList clGetExtensionFunctionAddressForPlatform clCreateFromGLTexture \
    clGetDeviceIDsFromD3D11KHR clCreateFromD3D11BufferKHR clCreateFromD3D11Texture2DKHR \
    clCreateFromD3D11Texture3DKHR clCreateFromDX9MediaSurfaceKHR clEnqueueAcquireD3D11ObjectsKHR \
    clEnqueueReleaseD3D11ObjectsKHR clGetDeviceIDsFromDX9MediaAdapterKHR clEnqueueAcquireDX9MediaSurfacesKHR \
    clEnqueueReleaseDX9MediaSurfacesKHR clCreateFromEGLImageKHR clEnqueueAcquireEGLObjectsKHR \
    clEnqueueReleaseEGLObjectsKHR clCreateEventFromEGLSyncKHR clCreateCommandQueueWithProperties clCreatePipe \
    clGetPipeInfo clSVMAlloc clSVMFree clEnqueueSVMFree clEnqueueSVMMemcpy clEnqueueSVMMemFill clEnqueueSVMMap \
    clEnqueueSVMUnmap clCreateSamplerWithProperties clSetKernelArgSVMPointer clSetKernelExecInfo \
    clGetKernelSubGroupInfoKHR clCloneKernel clCreateProgramWithIL clEnqueueSVMMigrateMem clGetDeviceAndHostTimer \
    clGetHostTimer clGetKernelSubGroupInfo clSetDefaultDeviceCommandQueue clSetProgramReleaseCallback \
    clSetProgramSpecializationConstant clCreateBufferWithProperties clCreateImageWithProperties \
    clSetContextDestructorCallback";

/// Functions whose names start so are harmless: they ask, count references, or add to a command buffer.
pub const HARMLESS_FAMILIES: &str = "clGet clRetain clRelease clCommand";

/// The other functions that change no program, no kernel, and no memory that the trace takes to be unchanged.
pub const HARMLESS: &str = "\
    clCancelCommandsIMG clCreateAcceleratorINTEL clCreateCommandQueue clCreateCommandQueueWithProperties \
    clCreateCommandQueueWithPropertiesKHR clCreateEventFromEGLSyncKHR clCreateEventFromGLsyncKHR \
    clCreateFromD3D10BufferKHR clCreateFromD3D10Texture2DKHR clCreateFromD3D10Texture3DKHR \
    clCreateFromD3D11BufferKHR clCreateFromD3D11Texture2DKHR clCreateFromD3D11Texture3DKHR \
    clCreateFromDX9MediaSurfaceKHR clCreateFromEGLImageKHR clCreateFromGLRenderbuffer clCreateFromGLTexture \
    clCreateFromGLTexture2D clCreateFromGLTexture3D clCreatePipe clCreateSampler clCreateSamplerWithProperties \
    clCreateSemaphoreWithPropertiesKHR clCreateSubDevices clCreateSubDevicesEXT \
    clEnqueueMemAdviseINTEL \
    clEnqueueMigrateMemINTEL clEnqueueReleaseD3D10ObjectsKHR clEnqueueReleaseD3D11ObjectsKHR \
    clEnqueueReleaseDX9MediaSurfacesKHR clEnqueueReleaseEGLObjectsKHR clEnqueueReleaseExternalMemObjectsKHR \
    clEnqueueReleaseGLObjects clEnqueueReleaseGrallocObjectsIMG clEnqueueSVMMap clEnqueueSVMMapARM \
    clEnqueueSVMMigrateMem clEnqueueSVMUnmap clEnqueueSVMUnmapARM clEnqueueSignalSemaphoresKHR \
    clEnqueueWaitForEvents clEnqueueWaitSemaphoresKHR clEnqueueWriteHostPipeINTEL clFinalizeCommandBufferKHR \
    clFlush clIcdGetFunctionAddressForPlatformKHR clIcdGetPlatformIDsKHR clIcdSetPlatformDispatchDataKHR \
    clLogMessagesToStderrAPPLE clLogMessagesToStdoutAPPLE clLogMessagesToSystemLogAPPLE clReImportSemaphoreSyncFdKHR \
    clSetCommandQueueProperty clSetContentSizeBufferPoCL clSetContextDestructorCallback \
    clSetDefaultDeviceCommandQueue clSetMemObjectDestructorAPPLE clSetMemObjectDestructorCallback clSetPerfHintQCOM \
    clSetProgramReleaseCallback clTerminateContextKHR clUnloadCompiler clUnloadPlatformCompiler \
    clUpdateMutableCommandsKHR";

/// Commands that may write any memory. Each takes its queue first.
pub const WRITERS: &str = "\
    clEnqueueAcquireD3D10ObjectsKHR clEnqueueAcquireD3D11ObjectsKHR clEnqueueAcquireDX9MediaSurfacesKHR \
    clEnqueueAcquireEGLObjectsKHR clEnqueueAcquireExternalMemObjectsKHR clEnqueueAcquireGLObjects \
    clEnqueueAcquireGrallocObjectsIMG clEnqueueGenerateMipmapIMG clEnqueueReadHostPipeINTEL \
    clEnqueueSVMMemFillRectPOCL clEnqueueSVMMemcpyRectPOCL";
